// Package hostreport has the results of a check of the host. `taskletd --check` makes a Report and
// prints it as JSON, and `taskctl doctor` reads that. The checks themselves are the platform's;
// this package does no I/O.
package hostreport

import "fmt"

// Level says how much a finding matters.
type Level string

// The levels.
const (
	// OK needs nothing done.
	OK Level = "ok"
	// Warning leaves tasks running, but some feature or margin is missing.
	Warning Level = "warning"
	// Failure keeps tasks from being launched or watched.
	Failure Level = "failure"
)

// Finding is one fact. Only those that are not OK have a remedy.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Version numbers the form of a Report.
const Version = 1

// Report is what `taskletd --check` prints.
type Report struct {
	Version  int       `json:"version"`
	Socket   string    `json:"socket"`
	Findings []Finding `json:"findings"`
}

// Check gathers the findings of one name.
type Check struct {
	Name     string
	Findings []Finding
}

// OK notes something that is as it should be.
func (c *Check) OK(format string, args ...any) { c.add(OK, fmt.Sprintf(format, args...), "") }

// Warn notes a Warning.
func (c *Check) Warn(detail, remedy string) { c.add(Warning, detail, remedy) }

// Fail notes a Failure.
func (c *Check) Fail(detail, remedy string) { c.add(Failure, detail, remedy) }

func (c *Check) add(level Level, detail, remedy string) {
	c.Findings = append(c.Findings, Finding{Check: c.Name, Level: level, Detail: detail, Remedy: remedy})
}
