package parse_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/cmd/taskctl/internal/parse"
)

func TestEnvFilesAreReadAsPeopleSaveThem(t *testing.T) {
	t.Setenv("PASSED", "on")
	for text, want := range map[string][]string{
		"":                                      nil,
		"A=1\r\n\r\n  \r\nB=2\r\n":              {"A=1", "B=2"},
		"A=1\rB=2":                              {"A=1", "B=2"},
		"A=1\n\ufeffB=2":                        {"A=1", "B=2"},
		"# A=1\n; B=2\n\texport  C = 3 \t":      {"C=3"},
		"export=1\nexported=2":                  {"export=1", "exported=2"},
		"A=\nB= # none\nC=''":                   {"A=", "B=", "C="},
		"A=a b=c#d # e\nB=#fff":                 {"A=a b=c#d", "B=#fff"},
		`A=" a # b " # c`:                       {"A= a # b "},
		`A='$B \" \n'`:                          {`A=$B \" \n`},
		`A="$B \" \\ \$ C:\new"`:                {`A=$B " \ $ C:\new`},
		`A={"a": "it's"}`:                       {`A={"a": "it's"}`},
		"KEY=\"one\r\n#two\r\n\r\nB=3\"\r\nC=4": {"KEY=one\n#two\n\nB=3", "C=4"},
		"PASSED\nNOT_SET\nspring.port=1":        {"PASSED=on", "spring.port=1"},
	} {
		variables, err := parse.EnvFile(text)
		require.NoError(t, err, "%q", text)
		var got []string
		for _, variable := range variables {
			got = append(got, variable.GetName()+"="+variable.GetValue())
		}
		require.Equal(t, want, got, "%q", text)
	}
}

func TestAFaultInAnEnvFileNamesItsLineAndShowsNoValue(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\n\nB: hunter2":        "line 3: write NAME=VALUE",
		"=hunter2":                 "line 1: write NAME=VALUE",
		"A='1\n2'\r\nB=\"hunter2":  "line 3: B: its quote is never closed",
		"A=\"hunter2\nB=\"other\"": "line 1: A: there is text after its closing quote",
		"A=“hunter2”":              "line 1: A: it is in curly quotes",
	} {
		_, err := parse.EnvFile(text)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
