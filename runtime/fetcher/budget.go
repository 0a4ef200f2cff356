package fetcher

import (
	"context"
	"fmt"
	"io"

	"github.com/docker/go-units"
)

// budget is a number of bytes that may yet be read.
type budget struct {
	left     int64
	exceeded error
}

func newBudget(maxBytes int64) *budget {
	return &budget{left: maxBytes, exceeded: errTooLarge(maxBytes)}
}

func errTooLarge(maxBytes int64) error {
	return fmt.Errorf("the task's files are over the limit of %s (the node's --fetch-max-size)", units.BytesSize(float64(maxBytes)))
}

func (b *budget) spend(bytes int) error {
	b.left -= int64(bytes)
	if b.left < 0 {
		return b.exceeded
	}
	return nil
}

// budgetReader reads until its context ends or its budget is spent.
type budgetReader struct {
	ctx    context.Context
	from   io.Reader
	budget *budget
}

func (m *budgetReader) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.from.Read(p)
	if err := m.budget.spend(n); err != nil {
		return 0, err
	}
	return n, err
}
