package main

import (
	"fmt"
	"regexp"
	"strings"
)

// step is a command with the output that the page shows, or a file with its content.
type step struct {
	command, file string
	text          string
}

// block matches a fenced block: its language, any file name, and its lines.
var block = regexp.MustCompile("(?ms)^```(\\w+) ?(\\S*)\n(.*?)^```$")

// parse finds the steps of a page. A block with a name after its language is a file. In a
// console block, a line that begins with "$ " is a command, and goes on after a backslash.
func parse(page string) (steps []step) {
	for _, match := range block.FindAllStringSubmatch(page, -1) {
		language, file, lines := match[1], match[2], match[3]
		if file != "" {
			steps = append(steps, step{file: file, text: lines})
		} else if language == "console" {
			steps = append(steps, parseConsole(lines)...)
		}
	}
	return steps
}

func parseConsole(lines string) (steps []step) {
	for line := range strings.Lines(strings.ReplaceAll(lines, "\\\n", "")) {
		if command, found := strings.CutPrefix(line, "$ "); found {
			steps = append(steps, step{command: strings.TrimSpace(command)})
		} else {
			steps[len(steps)-1].text += line
		}
	}
	return steps
}

// check wants the output that the page shows, if it shows any. A command may fail only if that is an error of taskctl's.
func (s step) check(output string, failure error) error {
	switch showsError := strings.Contains("\n"+s.text, "\ntaskctl: "); {
	case failure != nil && !showsError:
		return fmt.Errorf("%s: %w\n%s", s.command, failure, output)
	case s.text != "" && !pattern(s.text).MatchString(output):
		return fmt.Errorf("%s printed\n%s\nbut the page shows\n%s", s.command, output, s.text)
	}
	return nil
}

// varying matches what differs from run to run: an ID, a date, a time, a duration, a size, a share, or a number such as a PID.
var varying = regexp.MustCompile(`\b[0-9a-f-]{12,}\b|\b\d[\d:.T-]*(Z|ms|s|[KMG]iB|%)|\b\d[\d:.-]{2,}\b`)

// pattern matches the output that a page shows. "..." stands for any text, and the width of a column does not count.
func pattern(shown string) *regexp.Regexp {
	const mark = "\x00"
	text := regexp.QuoteMeta(varying.ReplaceAllString(strings.Join(strings.Fields(shown), " "), mark))
	text = strings.NewReplacer(` \.\.\. `, `\s.*`, `\.\.\. `, `.*`, ` \.\.\.`, `.*`, `\.\.\.`, `.*`, " ", `\s+`, mark, `[\w:.%-]+`).Replace(text)
	return regexp.MustCompile(`(?s)^\s*` + text + `\s*$`)
}
