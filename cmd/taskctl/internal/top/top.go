// Package top is `taskctl top`, a live view of a node's tasks. It takes over the terminal, polls
// the daemon, and kills a task if the user confirms that.
package top

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gdamore/tcell/v3"
	"golang.org/x/term"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
)

// Options are top's flags.
type Options struct {
	// Framework is empty for all.
	Framework    string
	Interval     time.Duration
	Sort, Filter string
	// Explain words an error of a call.
	Explain func(error) string
}

// dashboard is the state of the screen. Only Run's goroutine touches it, so it has no lock; the
// others send that goroutine their changes.
type dashboard struct {
	Options
	client  *client.Client
	screen  tcell.Screen
	changes chan func()

	node     *pb.Node
	tasks    map[string]*trackedTask
	cpu, mem gauge
	// pollError is why there are no figures later than takenAt.
	pollError string
	takenAt   time.Time

	order    int
	reversed bool
	rows     []row
	// cursor and first index rows. Once it has been moved, the cursor follows its row.
	cursor, first int
	following     string

	typing bool
	// pendingKill is the row whose kill waits for the user's yes.
	pendingKill *row
	pager       *pager
	notice      string
}

// Run shows the view until the user quits.
func Run(ctx context.Context, c *client.Client, options Options) (err error) {
	d := &dashboard{Options: options, client: c, changes: make(chan func())}
	d.order = slices.IndexFunc(orders, func(o order) bool { return strings.EqualFold(o.name, options.Sort) })
	if d.order < 0 {
		return fmt.Errorf("--sort: use cpu, mem, id or age, not %q", options.Sort)
	} else if !term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("top needs a terminal; `taskctl stats` prints the same figures once")
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	first := poll(ctx, c, options.Framework)
	if first.err != nil {
		return first.err
	}
	if d.screen, err = tcell.NewScreen(); err == nil {
		err = d.screen.Init()
	}
	if err != nil {
		return fmt.Errorf("cannot use this terminal: %w; `taskctl stats` prints the same figures once", err)
	}
	defer d.screen.Fini()
	d.applySample(first)
	go d.keepPolling(ctx)
	for redraw := time.Tick(250 * time.Millisecond); ; { // for logs, and for ages while the daemon is away
		d.draw()
		select {
		case <-ctx.Done():
			return nil
		case <-redraw:
		case change := <-d.changes:
			change()
		case event, open := <-d.screen.EventQ():
			switch event := event.(type) {
			case *tcell.EventResize:
				d.screen.Sync()
			case *tcell.EventError:
				return event
			case *tcell.EventKey:
				if event.Pressed() && !d.press(ctx, keyName(event)) {
					return nil
				}
			}
			if !open {
				return nil
			}
		}
	}
}

// send has Run's goroutine make a change.
func (d *dashboard) send(ctx context.Context, change func()) {
	select {
	case d.changes <- change:
	case <-ctx.Done():
	}
}

func (d *dashboard) keepPolling(ctx context.Context) {
	// A rate needs two measurements, so the second comes soon.
	for pause := min(d.Interval, 300*time.Millisecond); ctx.Err() == nil; pause = d.Interval {
		time.Sleep(pause)
		late := time.AfterFunc(pollTimeout, func() {
			d.send(ctx, func() { d.pollError = "the daemon does not answer" })
		})
		s := poll(ctx, d.client, d.Framework)
		late.Stop()
		d.send(ctx, func() { d.applySample(s) })
	}
}

func (d *dashboard) applySample(s sample) {
	if s.err != nil {
		d.pollError = d.Explain(s.err)
		return
	}
	measured := d.node != nil
	d.node = s.node
	d.tasks = track(d.tasks, s)
	d.pollError = ""
	d.takenAt = time.Now()
	var cpus, bytes float64
	for _, w := range d.tasks {
		cpus += w.cpu.now()
		bytes += w.mem.now()
	}
	total := scalars(s.node.GetTotal())
	d.mem.record(bytes, total.bytes)
	if measured {
		d.cpu.record(cpus, total.cpus)
	}
	d.rearrange()
}

func (d *dashboard) rearrange() {
	d.rows = arrange(d.tasks, orders[d.order], d.reversed, d.Filter)
	if i := slices.IndexFunc(d.rows, func(r row) bool { return r.key == d.following }); i >= 0 {
		d.cursor = i
	}
	d.cursor = max(min(d.cursor, len(d.rows)-1), 0)
}
