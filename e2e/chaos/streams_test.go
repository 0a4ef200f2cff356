//go:build linux

package chaos

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/testbed"
)

// streamScenario sends data through an exec, and then to the task's own input, slowly enough for faults to come meanwhile.
func streamScenario(w *world, d dice) int {
	t := w.newTask(oneOf(d, standing...), script{Plan: checker.Plan{Fate: checker.Exits, Code: d.Uint32N(100), Image: d.percent(20)}, listens: true})
	t.extras.Stdin = true
	if !t.launch(false) {
		return 0
	}
	if t.view.GetStatus().GetState() != pb.TaskState_TASK_RUNNING {
		t.kill()
	} else if t.echo(d); !t.feed(d) {
		t.kill()
	}
	t.finish()
	return 1
}

// trickle gives its data in pieces, with pauses.
type trickle struct {
	*bytes.Reader
	pause time.Duration
}

func (r trickle) Read(buffer []byte) (int, error) {
	time.Sleep(r.pause)
	return r.Reader.Read(buffer[:1+rand.IntN(len(buffer))])
}

func (d dice) data() (digest string, _ io.Reader) {
	data := make([]byte, d.IntN(400<<10))
	for i := range data {
		data[i] = byte(d.Uint32())
	}
	return fmt.Sprintf("%x", sha256.Sum256(data)), trickle{bytes.NewReader(data), d.upTo(30 * time.Millisecond)}
}

func (t *task) echo(d dice) {
	digest, input := d.data()
	want := d.Uint32N(100)
	t.log(checker.Event{Kind: checker.Sent, Task: t.name, Stream: checker.ExecEcho, Text: fmt.Sprint(digest, " and ", want)})
	echo := sha256.New()
	start := &pb.ExecStart{Task: client.Ref(t.view), Command: &pb.Command{Shell: fmt.Sprint("cat; exit ", want)}}
	code, err := t.Exec(t.thisBoot(), start, client.Streams{Stdin: input, Stdout: echo, Stderr: echo})
	if err != nil {
		t.log(checker.Event{Kind: checker.Cut, Task: t.name, Stream: checker.ExecEcho, Text: err.Error()})
	} else {
		t.log(checker.Event{Kind: checker.Heard, Task: t.name, Stream: checker.ExecEcho, Text: fmt.Sprintf("%x and %d", echo.Sum(nil), code)})
	}
}

// feed reports whether the task has ended. It says itself what it has heard.
func (t *task) feed(d dice) bool {
	digest, input := d.data()
	t.log(checker.Event{Kind: checker.Sent, Task: t.name, Stream: checker.TaskInput, Text: digest})
	err := t.Attach(t.thisBoot(), client.Ref(t.view), true, client.Streams{Stdin: input, Stdout: io.Discard, Stderr: io.Discard})
	if _, onlyOutput := errors.AsType[*client.IncompleteOutputError](err); err != nil && !onlyOutput {
		t.log(checker.Event{Kind: checker.Cut, Task: t.name, Stream: checker.TaskInput, Text: err.Error()})
		return false
	}
	return true
}

// The campaign has few such scenarios. Here there is nothing else, so that each fault meets streams that are under way.
func TestStreamsThroughFaults(t *testing.T) {
	const talkers, rounds = 3, 12
	c := newCampaign(t, testbed.Bin, *seed)
	ctx, stop := context.WithCancel(t.Context())
	var all sync.WaitGroup
	t.Cleanup(all.Wait)
	defer stop()
	for range talkers {
		all.Go(func() {
			for ctx.Err() == nil {
				c.reached.Add(int64(streamScenario(c.world, newDice(c.seed, uint64(c.begun.Add(1))))))
			}
		})
	}
	d := newDice(^c.seed, 0)
	for round := range rounds {
		c.awaitProgress(int(c.reached.Load()) + 1)
		c.crash([]checker.Fault{checker.KillDaemon, checker.KillKeeper, checker.KillBoth}[round%3], "", func() {})
	}
	c.awaitProgress(int(c.reached.Load()) + talkers)
	for _, trouble := range troubles[:3] {
		trouble(c.world, d)
		c.harass(d)
	}
	c.drain(func() {})
	c.awaitProgress(int(c.reached.Load()) + talkers)
	c.reboot()
	stop()
	all.Wait()
	report := c.finish()
	fmt.Printf("%d streams; faults: %v; excused: %v\n", report.Streams, report.Faults, report.Excused)
	requireNoViolation(t, report)
	require.GreaterOrEqual(t, report.Streams, rounds)
}
