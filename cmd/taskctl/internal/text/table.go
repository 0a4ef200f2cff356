package text

import (
	"bufio"
	"cmp"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/clipperhouse/displaywidth"
	"golang.org/x/term"
)

// Tone is an ANSI colour's number, or Plain.
type Tone int

// The tones.
const (
	Plain Tone = iota
	Bad
	Good
	Notable
)

var tones = map[string]Tone{
	"TASK_RUNNING": Good, "healthy": Good, "ok": Good,
	"TASK_STAGING": Notable, "TASK_STARTING": Notable, "TASK_KILLING": Notable, "TASK_UNKNOWN": Notable, "warning": Notable,
	"TASK_FAILED": Bad, "TASK_ERROR": Bad, "TASK_LOST": Bad, "TASK_DROPPED": Bad, "TASK_GONE": Bad, "unhealthy": Bad, "failure": Bad,
}

// ToneOf gives states and verdicts their tones.
func ToneOf(word string) Tone { return tones[word] }

// Coloured reports whether what is written to out may have colours.
func Coloured(out io.Writer) bool {
	file, isFile := out.(*os.File)
	kind := cmp.Or(os.Getenv("TERM"), os.Getenv("WT_SESSION"), "dumb") // Windows Terminal sets no TERM
	return isFile && os.Getenv("NO_COLOR") == "" && kind != "dumb" && term.IsTerminal(int(file.Fd()))
}

// Table aligns rows, and begins again after each empty one. An empty cell is a dash.
func Table(out io.Writer, rows [][]string) error {
	buffer := bufio.NewWriter(out)
	coloured := Coloured(out)
	for len(rows) > 0 {
		count := slices.IndexFunc(rows, func(row []string) bool { return len(row) == 0 }) + 1
		if count == 0 {
			count = len(rows)
		}
		writeBlock(buffer, rows[:count], coloured)
		rows = rows[count:]
	}
	return buffer.Flush()
}

// Blank is a cell with nothing in it, not even a dash.
const Blank = " "

func writeBlock(out *bufio.Writer, rows [][]string, coloured bool) {
	var widths []int
	for _, row := range rows {
		for i := range len(row) - 1 {
			if i == len(widths) {
				widths = append(widths, 1)
			}
			widths[i] = max(widths[i], displaywidth.String(Printable(row[i])))
		}
	}
	for _, row := range rows {
		for i, cell := range row {
			cell = cmp.Or(Printable(cell), "-")
			padding := ""
			if i < len(row)-1 {
				padding = strings.Repeat(" ", widths[i]+2-displaywidth.String(cell))
			}
			if tone := ToneOf(cell); coloured && tone != Plain {
				cell = "\x1b[3" + string(rune('0'+tone)) + "m" + cell + "\x1b[0m"
			}
			_, _ = out.WriteString(cell + padding) // Flush tells
		}
		_ = out.WriteByte('\n')
	}
}

// Filled drops the name-and-value rows that have no value.
func Filled(rows [][]string) [][]string {
	return slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
}
