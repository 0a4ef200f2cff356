package fetcher

import (
	"errors"
	"fmt"
	"io"
	"math"
	"syscall"

	"github.com/docker/go-units"
)

// DiskLimit is a task's limit on its sandbox. The zero value is none.
type DiskLimit struct {
	Bytes int64
	// Measure gives the sandbox's use, as it will be counted once the task runs.
	Measure func() (int64, error)
}

func (l DiskLimit) maxBytes() int64 {
	if l.Bytes == 0 {
		return math.MaxInt64
	}
	return l.Bytes
}

// admit refuses a file that is over the limit by itself.
func (l DiskLimit) admit(size int64) error {
	if size > l.maxBytes() {
		return &DiskLimitError{UsedBytes: size, LimitBytes: l.Bytes}
	}
	return nil
}

// DiskLimitError means that a task's files do not fit in its DiskLimit.
type DiskLimitError struct {
	// UsedBytes is what they were known to need when the fetch stopped.
	UsedBytes  int64
	LimitBytes int64
}

func (e *DiskLimitError) Error() string {
	return fmt.Sprintf("the task's files need at least %s, over its disk limit of %s",
		units.BytesSize(float64(e.UsedBytes)), units.BytesSize(float64(e.LimitBytes)))
}

// diskMeter holds a fetch to a DiskLimit. Measuring is slow, so it keeps an
// estimate that errs high, and measures only when that is over the limit. No
// fetch fails on the estimate, which knows neither the file system nor which
// files were replaced.
type diskMeter struct {
	limit    DiskLimit
	estimate int64
	entries  int
	// What has been added since the last measurement.
	newBytes   int64
	newEntries int
}

// entryBytes allows for a folder's block or a file's last one, and for its name.
const entryBytes = 8 << 10

// begin counts what an interrupted fetch has left.
func (m *diskMeter) begin() (err error) {
	if m.limit.Bytes > 0 {
		m.estimate, err = m.limit.Measure()
	}
	return err
}

// addEntry is called before a file, folder or link is made.
func (m *diskMeter) addEntry() error {
	m.entries++
	m.newEntries++
	m.estimate += entryBytes
	// A measurement costs as much as there are entries, so they must grow by a share between two.
	if m.newEntries <= m.entries/16 {
		return nil
	}
	return m.check(0)
}

// addBytes is called before bytes are written.
func (m *diskMeter) addBytes(bytes int64) error {
	m.newBytes += bytes
	m.estimate += bytes
	if m.newBytes <= m.limit.Bytes/16 {
		return nil
	}
	return m.check(bytes)
}

// check fails if the sandbox is over the limit, or will be with pending more bytes.
func (m *diskMeter) check(pending int64) error {
	if m.estimate <= m.limit.maxBytes() {
		return nil
	}
	used, err := m.limit.Measure()
	if err != nil {
		return err
	}
	m.estimate = used + pending
	m.newBytes = 0
	m.newEntries = 0
	return m.limit.admit(m.estimate)
}

// explain blames the limit for a write that a project quota has refused. ext4
// then gives EDQUOT, but XFS gives ENOSPC, as a full disk does.
func (m *diskMeter) explain(err error) error {
	overQuota := errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.ENOSPC) && m.estimate > m.limit.Bytes
	if m.limit.Bytes == 0 || !overQuota {
		return err
	}
	return &DiskLimitError{UsedBytes: max(m.estimate, m.limit.Bytes+1), LimitBytes: m.limit.Bytes}
}

// meteredFile tells a diskMeter of each write.
type meteredFile struct {
	file  io.Writer
	meter *diskMeter
}

func (f meteredFile) Write(part []byte) (int, error) {
	if err := f.meter.addBytes(int64(len(part))); err != nil {
		return 0, err
	}
	return f.file.Write(part)
}
