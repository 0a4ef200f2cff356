package parse

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	pb "tasklet/api/tasklet/v1"
)

var (
	// variableStart is a line up to its value, or a whole line that has only a name.
	variableStart = regexp.MustCompile(`^(?:export[ \t]+)?([\pL_][\pL\pN_.-]*)[ \t]*(=|\n)`)
	comment       = regexp.MustCompile(`[ \t]#.*`)
	singleQuoted  = regexp.MustCompile(`^'([^']*)'`)
	doubleQuoted  = regexp.MustCompile(`(?s)^"((?:[^"\\]|\\.)*)"`)
	// unescaper has what a backslash means in double quotes to a shell, and to systemd.
	unescaper = strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\$`, `$`, "\\`", "`", "\\\n", "")
)

// EnvFile reads the text of a file of NAME=VALUE lines, as written for Docker, systemd or a
// shell. A name alone passes on taskctl's own variable, if that is set. Nothing is
// expanded. An error names the line and never shows it, since it may have a secret.
func EnvFile(text string) (variables []*pb.EnvironmentVariable, err error) {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) + "\n"
	for rest := text; ; {
		// Files that were joined have a byte order mark in the middle.
		if rest = strings.TrimLeft(rest, " \t\n\u00a0\ufeff"); rest == "" {
			return variables, nil
		}
		variable, after, err := readVariable(rest)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", 1+strings.Count(text[:len(text)-len(rest)], "\n"), err)
		}
		if variable != nil {
			variables = append(variables, variable)
		}
		rest = after
	}
}

// readVariable reads from the first character of a line. The variable is nil if that sets none.
func readVariable(text string) (variable *pb.EnvironmentVariable, rest string, err error) {
	if text[0] == '#' || text[0] == ';' {
		_, rest, _ = strings.Cut(text, "\n")
		return nil, rest, nil
	}
	start := variableStart.FindStringSubmatch(text)
	if start == nil {
		return nil, "", errors.New(`write NAME=VALUE, with letters, digits and "_" in the name; begin a comment with "#"`)
	}
	variable = &pb.EnvironmentVariable{Name: start[1]}
	rest = text[len(start[0]):]
	if start[2] == "=" {
		variable.Value, rest, err = readValue(rest)
	} else if _, set := os.LookupEnv(variable.GetName()); set {
		variable.Value, err = FromEnv(variable.GetName())
	} else {
		return nil, rest, nil
	}
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", variable.GetName(), err)
	}
	return variable, rest, nil
}

// readValue reads from just after the "=" to the end of the value's last line.
func readValue(text string) (value, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\n")
	bare := strings.TrimSpace(comment.ReplaceAllString(line, ""))
	switch {
	case strings.HasPrefix(bare, `'`), strings.HasPrefix(bare, `"`):
		return readQuoted(text[strings.IndexAny(text, `'"`):])
	case strings.IndexAny(bare, "“‘„") == 0:
		return "", "", errors.New("it is in curly quotes, which would be part of it; use straight ones")
	}
	return bare, rest, nil
}

func readQuoted(text string) (value, rest string, err error) {
	if quoted := singleQuoted.FindStringSubmatch(text); quoted != nil {
		value = quoted[1]
		rest = text[len(quoted[0]):]
	} else if quoted := doubleQuoted.FindStringSubmatch(text); quoted != nil {
		value = unescaper.Replace(quoted[1])
		rest = text[len(quoted[0]):]
	} else {
		return "", "", errors.New("its quote is never closed")
	}
	trailer, rest, _ := strings.Cut(rest, "\n")
	if trailer = strings.TrimSpace(trailer); trailer != "" && trailer[0] != '#' {
		return "", "", errors.New("there is text after its closing quote; put the whole value in one pair of quotes")
	}
	return value, rest, nil
}

// SetVariables adds variables to a command, or replaces their values. One that was secret stays so.
func SetVariables(command *pb.Command, variables ...*pb.EnvironmentVariable) {
	byName := map[string]*pb.EnvironmentVariable{}
	for _, earlier := range command.GetEnvironment() {
		byName[earlier.GetName()] = earlier
	}
	for _, variable := range variables {
		if earlier := byName[variable.GetName()]; earlier != nil {
			earlier.Value = variable.GetValue()
			earlier.Secret = earlier.GetSecret() || variable.GetSecret()
			continue
		}
		byName[variable.GetName()] = variable
		command.Environment = append(command.Environment, variable)
	}
}
