//go:build windows

package windows

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/platform_windows/kernel/files"
	"tasklet/platform_windows/kernel/job"
	"tasklet/platform_windows/kernel/object"
	"tasklet/runtime"
)

var (
	campaignKills = flag.Int("kills", 9, "how many kills the campaign has")
	campaignSeed  = flag.Uint64("seed", 1, "chooses the campaign's tasks and pauses")
)

// workerRole makes the test program a task of the campaign. Its name, the history's path and its exit code follow. With the code 0 it stays.
const workerRole = "-worker"

func appendEvent(history *os.File, event checker.Event) error {
	line, err := json.Marshal(event)
	if err == nil {
		_, err = history.Write(append(line, '\n'))
	}
	return err
}

func work(name, historyPath, code string) error {
	history, err := files.OpenOutput(historyPath)
	if err != nil {
		return err
	}
	_ = appendEvent(history, checker.Event{Kind: checker.Ran, Task: name})
	stdout, stderr := checker.Plan{}.Output(name)
	fmt.Print(stdout)
	fmt.Fprint(os.Stderr, stderr)
	_ = appendEvent(history, checker.Event{Kind: checker.Printed, Task: name})
	number, _ := strconv.Atoi(code)
	if number == 0 {
		return idle()
	}
	time.Sleep(time.Duration(number) * 10 * time.Millisecond)
	_ = appendEvent(history, checker.Event{Kind: checker.Ending, Task: name})
	os.Exit(number)
	return nil
}

type campaign struct {
	*node
	history  *os.File
	finished atomic.Int64
	// staying has the tasks that run until a client kills them. A client takes stayingMu to kill one.
	stayingMu sync.Mutex
	staying   map[string]*pb.Task
}

func (c *campaign) log(event checker.Event) { assert.NoError(c.t, appendEvent(c.history, event)) }

// see notes what a call said of a task, and reports whether the node knows it. The client repeats a call until some daemon answers.
func (c *campaign) see(name string, task *pb.Task, err error) bool {
	switch {
	case status.Code(err) == codes.NotFound:
		c.log(checker.Event{Kind: checker.Forgotten, Task: name})
	case err != nil:
		c.log(checker.Event{Kind: checker.Stuck, Task: name, Text: err.Error()})
	default:
		c.log(checker.Event{Kind: checker.Seen, Task: name, Incarnation: task.GetIncarnation(), Status: checker.StatusOf(task.GetStatus()), Text: task.GetStatus().GetMessage()})
	}
	return err == nil
}

// launching is held by each launch, and by the kill of both daemon and keeper. That kill can take
// a launch's token with it, as docs/reference/windows.md says, and the client would then launch the task again.
var launching sync.RWMutex

func (c *campaign) launchTask(name string, plan checker.Plan) (*pb.Task, bool) {
	launching.RLock()
	defer launching.RUnlock()
	c.log(checker.Event{Kind: checker.Asked, Task: name, Plan: plan})
	answer, err := c.LaunchTask(c.ctx, &pb.LaunchTaskRequest{Spec: &pb.TaskSpec{
		Id: name, Command: &pb.Command{Argv: []string{self, workerRole, name, c.history.Name(), fmt.Sprint(plan.Code)}},
		KillPolicy: &pb.KillPolicy{GracePeriod: durationpb.New(0)},
	}})
	c.log(checker.Event{Kind: checker.Accepted, Task: name})
	return answer.GetTask(), c.see(name, answer.GetTask(), err)
}

func (c *campaign) killTask(name string, task *pb.Task) {
	c.stayingMu.Lock()
	delete(c.staying, name)
	c.log(checker.Event{Kind: checker.Kill, Task: name})
	c.stayingMu.Unlock()
	answer, err := c.KillTask(c.ctx, &pb.KillTaskRequest{Task: client.Ref(task)})
	c.see(name, answer.GetTask(), err)
}

// runTask takes one task through its life. One that stays is killed when hold returns.
func (c *campaign) runTask(name string, plan checker.Plan, hold func()) {
	defer c.finished.Add(1)
	task, known := c.launchTask(name, plan)
	if !known {
		return
	}
	if plan.Fate == checker.Stays && task.GetFinishTime() == nil {
		c.stayingMu.Lock()
		c.staying[name] = task
		c.stayingMu.Unlock()
		hold()
		c.killTask(name, task)
	}
	answer, err := c.WaitTask(c.ctx, &pb.WaitTaskRequest{Task: client.Ref(task)})
	if c.see(name, answer.GetTask(), err) && answer.GetTask().GetSandbox() != "" {
		sandbox := answer.GetTask().GetSandbox() + `\`
		c.log(checker.Event{Kind: checker.Output, Task: name, Text: contents(sandbox + runtime.Stdout), Stderr: contents(sandbox + runtime.Stderr)})
	}
}

// countHolders is called with daemon and keeper dead. Wine keeps a job's name regardless, so the handles are counted instead.
func (c *campaign) countHolders() {
	for name, task := range c.staying {
		holders := 0
		if j, err := job.Open(task.GetWorkload()); err == nil {
			holders = int(handleCount(c.t, windows.Handle(j))) - 1
			j.Close()
		}
		c.log(checker.Event{Kind: checker.Holders, Task: name, Slots: holders})
	}
}

func (c *campaign) crash(fault checker.Fault) {
	if fault == checker.KillBoth {
		launching.Lock()
		defer launching.Unlock()
	}
	keeper := c.keeperPID(c.t)
	c.stayingMu.Lock()
	c.log(checker.Event{Kind: checker.Began, Fault: fault})
	if fault != checker.KillKeeper {
		c.killDaemon()
	}
	if fault != checker.KillDaemon {
		kill(c.t, keeper)
	}
	if fault == checker.KillBoth {
		c.countHolders()
	}
	c.stayingMu.Unlock()
	if fault != checker.KillKeeper {
		c.start()
	}
	c.keeperPID(c.t)
	c.log(checker.Event{Kind: checker.Healed, Fault: fault})
}

func (c *campaign) census() map[string]int {
	jobs, jobsErr := c.objects().List(object.Job)
	records, recordsErr := c.objects().List(object.Record)
	require.NoError(c.t, errors.Join(jobsErr, recordsErr))
	return map[string]int{"jobs": len(jobs), "records": len(records)}
}

func TestCampaign(t *testing.T) {
	const clients = 3
	c := &campaign{node: newNode(t).start(), staying: map[string]*pb.Task{}}
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithCancel(context.WithoutCancel(c.ctx)) // A long campaign outlasts the usual timeout.
	t.Cleanup(func() { time.AfterFunc(patience, cancel) })
	var err error
	c.history, err = files.OpenOutput(c.dir + `\history`)
	require.NoError(t, err)
	defer c.history.Close()
	before := c.census()
	c.log(checker.Event{Kind: checker.Census, Counts: before})

	storm, calm := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer calm()
	traffic.Go(func() { c.runTask("steady", checker.Plan{Fate: checker.Stays}, func() { <-storm.Done() }) })
	for number := range uint64(clients) {
		traffic.Go(func() {
			dice := rand.New(rand.NewPCG(*campaignSeed, number))
			for i := 0; storm.Err() == nil; i++ {
				plan := checker.Plan{Fate: checker.Exits, Code: 1 + dice.Uint32N(99)}
				if dice.IntN(3) == 0 {
					plan = checker.Plan{Fate: checker.Stays}
				}
				c.runTask(fmt.Sprint("task", number, "-", i), plan, func() { time.Sleep(time.Duration(dice.IntN(1000)) * time.Millisecond) })
			}
		})
	}
	dice := rand.New(rand.NewPCG(*campaignSeed, clients))
	faults := []checker.Fault{checker.KillDaemon, checker.KillKeeper, checker.KillBoth}
	for i := range *campaignKills {
		goal := c.finished.Load() + 2
		eventually(t, "the traffic goes on", func() bool { return c.finished.Load() >= goal })
		time.Sleep(time.Duration(dice.IntN(200)) * time.Millisecond)
		c.crash(faults[i%len(faults)])
	}
	calm()
	traffic.Wait()
	for began := time.Now(); time.Since(began) < patience && fmt.Sprint(c.census()) != fmt.Sprint(before); {
		time.Sleep(100 * time.Millisecond)
	}
	c.log(checker.Event{Kind: checker.Census, Counts: c.census()})

	text := contents(c.history.Name())
	events, err := checker.Read(bytes.NewReader([]byte(text)))
	require.NoError(t, err)
	report := checker.Check(events, checker.Node{KeepsStatus: true, Windows: true})
	t.Logf("%d tasks, %d jobs counted, faults %v, excused %v", report.Tasks, report.Names, report.Faults, report.Excused)
	for _, violation := range report.Violations {
		t.Error(violation)
		for line := range strings.Lines(text) {
			if strings.Contains(line, `"`+violation.Task+`"`) {
				t.Log(strings.TrimSpace(line))
			}
		}
	}
	require.Positive(t, report.Names)
}
