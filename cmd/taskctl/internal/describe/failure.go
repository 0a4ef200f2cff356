package describe

import (
	"strings"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/text"
	"tasklet/cmd/taskctl/internal/view"
)

// CheckFailure is the last try of a check that failed.
type CheckFailure struct {
	Time    time.Time `json:"time"`
	Message string    `json:"message"`
	Output  string    `json:"output,omitempty"`
}

func ofCheckFailure(failure *pb.CheckFailure) *CheckFailure {
	if failure == nil {
		return nil
	}
	return &CheckFailure{Time: view.Time(failure.GetTime()), Message: failure.GetMessage(), Output: failure.GetOutput()}
}

// rows is empty for a check that has never failed.
func (f *CheckFailure) rows(check string) [][]string {
	if f == nil {
		return nil
	}
	heading := "Its " + check + " last failed at " + text.Clock(f.Time) + ": it " + f.Message
	if f.Output == "" {
		return [][]string{nil, {heading + "."}}
	}
	rows := [][]string{nil, {heading + ", and said:"}}
	for line := range strings.Lines(f.Output) {
		rows = append(rows, []string{"  " + strings.TrimRight(line, "\r\n")})
	}
	return rows
}
