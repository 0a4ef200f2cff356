package top

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/describe"
	"tasklet/cmd/taskctl/internal/text"
)

const pagerLines = 2000

// pager shows lines in place of the table.
type pager struct {
	title string
	tail  *text.Tail
	close context.CancelFunc
	// first is the top line. While it is at the end, a pager that sticks stays there.
	first         int
	sticks, stuck bool
}

func (p *pager) move(steps int) {
	if steps != 0 {
		p.first = max(p.first+steps, 0)
		p.stuck = false
	}
}

// window returns the lines that fit, with the long ones wrapped.
func (p *pager) window(width, height int) []string {
	var lines []string
	for _, line := range p.tail.Lines() {
		lines = append(lines, wrap(text.Printable(line), width)...)
	}
	if last := max(len(lines)-height, 0); p.stuck || p.first >= last {
		p.first = last
		p.stuck = p.sticks
	}
	return lines[p.first:min(p.first+height, len(lines))]
}

func (d *dashboard) openLogs(ctx context.Context, r row) *pager {
	ctx, cancel := context.WithCancel(ctx)
	p := &pager{title: "Output of " + r.name, tail: text.NewTail(pagerLines), close: cancel, sticks: true, stuck: true}
	for _, ref := range refsOf(r) {
		stream := func() io.Writer {
			if r.isParent {
				return text.NewPrefixer(p.tail.Stream(), ref.GetTaskId()+" | ")
			}
			return p.tail.Stream()
		}
		go func() {
			end := ref.GetTaskId() + " has ended"
			streams := client.Streams{Stdout: stream(), Stderr: stream(), OnGap: func(gap client.Gap) { _, _ = fmt.Fprintf(stream(), "[%s]\n", gap) }}
			err := d.client.StreamLogs(ctx, &pb.ReadLogsRequest{Task: ref, Follow: true, TailLines: new(uint32(pagerLines / 2))}, streams)
			if err != nil && !errors.As(err, new(*client.IncompleteOutputError)) {
				end = d.Explain(err)
			}
			_, _ = fmt.Fprintf(p.tail.Stream(), "[%s]\n", end)
		}()
	}
	return p
}

func (d *dashboard) openDescription(ctx context.Context, r row) *pager {
	ctx, cancel := context.WithCancel(ctx)
	p := &pager{title: "About " + r.name, tail: text.NewTail(pagerLines), close: cancel}
	refs := refsOf(r)
	out := p.tail.Stream()
	go func() {
		for _, ref := range refs {
			if got, err := d.client.GetTask(ctx, &pb.GetTaskRequest{Task: ref}); err != nil {
				_, _ = fmt.Fprintln(out, d.Explain(err))
			} else {
				_ = text.Table(out, append(describe.Fetch(ctx, d.client, got.GetTask()).Rows(), nil))
			}
		}
	}()
	return p
}

func wrap(line string, width int) (lines []string) {
	for {
		head := cut(line, width)
		lines = append(lines, head)
		line = strings.TrimPrefix(line, head)
		if line == "" || head == "" {
			return lines
		}
	}
}
