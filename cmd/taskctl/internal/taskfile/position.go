package taskfile

import (
	"errors"
	"io"
	"math/bits"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// searchBytes bounds how much text is parsed again to find the line of a syntax error.
const searchBytes = 2 << 20

var yamlPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// problemOf is the library's error, without its line.
func problemOf(err error) string { return yamlPrefix.ReplaceAllString(err.Error(), "") }

// problemIn is empty for valid YAML.
func problemIn(text string) string {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		if err := decoder.Decode(new(yaml.Node)); errors.Is(err, io.EOF) {
			return ""
		} else if err != nil {
			return problemOf(err)
		}
	}
}

// lineReader gives at most a line at a time, so that its offset says how far a parser has come.
type lineReader struct {
	text   string
	offset int
}

func (r *lineReader) Read(buffer []byte) (int, error) {
	if r.offset == len(r.text) {
		return 0, io.EOF
	}
	next := r.text[r.offset:min(r.offset+len(buffer), len(r.text))]
	if end := strings.IndexByte(next, '\n'); end >= 0 {
		next = next[:end+1]
	}
	r.offset += len(next)
	return copy(buffer, next), nil
}

// lineOf finds the first line by which the text has the problem that stopped a
// parser. The library's own line is often the enclosing block's, or none.
//
// The parser stopped at that line, or a little after it. Each step of the search
// back from there parses the text again, so a large file gets few steps.
func (r *lineReader) lineOf(err error) int {
	problem := problemOf(err)
	var ends []int // the offset of each line's end, up to the line where the parser stopped
	end := 0
	for line := range strings.Lines(r.text) {
		end += len(line)
		ends = append(ends, end)
		if end >= r.offset {
			break
		}
	}
	steps := min(searchBytes/end, bits.Len(uint(len(ends))))
	first := max(len(ends)-1<<steps, 0)
	if first > 0 && strings.Contains(problem, "end of stream") {
		// An open quote takes the parser to the end. The library has the line where it begins.
		line, _ := strconv.Atoi(yamlPrefix.FindStringSubmatch(err.Error())[1])
		return min(max(line, 1), len(ends))
	}
	return 1 + first + sort.Search(len(ends)-1-first, func(i int) bool { return problemIn(r.text[:ends[first+i]]) == problem })
}
