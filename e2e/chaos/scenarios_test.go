//go:build linux

package chaos

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
	"tasklet/platform_linux/kernel/cgroup"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// scenario is what one client does from start to end. It returns how many tasks and pods the node took.
type scenario func(*world, dice) int

var scenarios = []struct {
	weight int
	play   scenario
}{
	{700, taskScenario}, {10, residentScenario}, {70, podScenario}, {10, imageTaskScenario}, {5, imageScenario}, {15, teardownScenario}, {15, damagedRecordScenario}, {15, removedCgroupScenario},
	{40, groupScenario}, {20, doomedScenario}, {30, furnishedScenario}, {20, tendedScenario}, {20, streamScenario},
	{15, restartScenario}, {25, queueScenario}, {10, volumeScenario}, {12, executorScenario}, {15, reservationScenario},
}

func (d dice) scenario() scenario {
	total := 0
	for _, s := range scenarios {
		total += s.weight
	}
	for i, roll := 0, d.IntN(total); ; i++ {
		if roll -= scenarios[i].weight; roll < 0 {
			return scenarios[i].play
		}
	}
}

func taskScenario(w *world, d dice) int {
	s := d.script()
	s.Slots = d.IntN(4)
	return w.newTask(oneOf(d, standing...), s).live(d)
}

// residentScenario has a task that holds its slots through several crashes.
func residentScenario(w *world, d dice) int {
	s := script{Plan: checker.Plan{Fate: checker.Exits, Code: d.Uint32N(100), Slots: slots / 3}, life: time.Second + d.upTo(2*time.Second)}
	return w.newTask(oneOf(d, standing...), s).live(d)
}

func imageTaskScenario(w *world, d dice) int {
	s := d.containerScript()
	s.Image = true
	return w.newTask(oneOf(d, standing...), s).live(d)
}

func (t *task) live(d dice) int {
	if !t.launch(d.percent(30)) {
		return 0
	}
	if d.percent(20) {
		t.log(checker.Event{Kind: checker.Usage, Slots: t.slotsInUse()})
	}
	if t.Fate == checker.Stays || d.percent(10) {
		time.Sleep(oneOf(d, 0, d.upTo(200*time.Millisecond)))
		t.kill()
	}
	t.finish()
	return 1
}

// containerScript spares the first process of a PID namespace a signal that it would not get.
func (d dice) containerScript() script {
	for {
		if s := d.script(); s.Fate != checker.Crashes {
			return s
		}
	}
}

func podScenario(w *world, d dice) int {
	p := w.runPodWith(&cri.NamespaceOption{
		Network: oneOf(d, cri.NamespaceMode_POD, cri.NamespaceMode_NODE),
		Pid:     oneOf(d, cri.NamespaceMode_CONTAINER, cri.NamespaceMode_CONTAINER, cri.NamespaceMode_POD),
	})
	if p == nil {
		return 0
	}
	defer p.remove()
	for range oneOf(d, 0, 1, 1, 1, 2) {
		s := d.containerScript()
		c := p.create(s)
		if c == nil || d.percent(5) {
			continue
		}
		patience := w.patience
		if d.percent(15) {
			patience = d.upTo(100 * time.Millisecond)
		}
		hurried, cancel := context.WithTimeout(p.ctx, patience)
		started := c.start(hurried)
		cancel()
		if started && s.Fate != checker.Stays && !w.await(w.t.Context(), c.look) {
			w.log(checker.Event{Kind: checker.Stuck, Task: c.name, Text: "never ended"})
		} else if d.percent(50) {
			c.look()
			c.stop()
		}
	}
	return 1
}

func imageScenario(w *world, _ dice) int {
	w.removeImage(w.Busybox)
	w.pull(w.Busybox)
	return 0
}

var stays = script{Plan: checker.Plan{Fate: checker.Stays}}

func teardownScenario(w *world, d dice) int {
	f := framework{id: w.newName("framework"), aware: d.percent(50)}
	w.register(f)
	var tasks []*task
	for range 1 + d.IntN(3) {
		s := stays
		s.stubborn, s.spawns = d.percent(30), d.percent(30)
		if t := w.newTask(f, s); t.launch(d.percent(30)) {
			tasks = append(tasks, t)
		}
	}
	w.abandon(f, tasks)
	return len(tasks)
}

func (w *world) abandon(f framework, tasks []*task) {
	for _, t := range tasks {
		w.mark(checker.Abandoned, t.name)
		w.mark(checker.Kill, t.name)
	}
	w.teardown(f)
	for _, t := range tasks {
		t.finish()
	}
}

// runVictim returns nil unless a task is running for a fault to strike.
func (w *world) runVictim(f framework, fault checker.Fault) *task {
	t := w.newTask(f, stays)
	if !t.launch(false) {
		return nil
	}
	if t.view.GetStatus().GetState() != pb.TaskState_TASK_RUNNING {
		t.finish()
		return nil
	}
	w.log(checker.Event{Kind: checker.Began, Task: t.name, Fault: fault})
	return t
}

func removedCgroupScenario(w *world, d dice) int {
	t := w.runVictim(oneOf(d, standing...), checker.RemoveCgroup)
	if t == nil {
		return 0
	}
	group := w.Workloads.Below(t.view.GetWorkload())
	_ = group.Signal(unix.SIGKILL)
	_ = cgroup.Remove(group.AllDirs()...)
	t.finish()
	return 1
}

func damagedRecordScenario(w *world, d dice) int {
	t := w.runVictim(standing[0], checker.DamageRecord)
	if t == nil {
		return 0
	}
	unit := t.view.GetIncarnation()
	if key := oneOf[record.Key](d, "header", "spec.0", "notes", "process", "outcome", ""); key == "" {
		_ = os.Remove(filepath.Join(w.Records().Dir, unit))
	} else {
		_ = w.Records().Put(runtime.ID(unit), key, oneOf(d, nil, []byte("\x01junk, and more")))
	}
	time.Sleep(d.upTo(600 * time.Millisecond)) // in which a new daemon or keeper may read it
	t.get()
	w.mark(checker.Kill, t.name)
	// A daemon that cannot read the task's name shows it under its unit's.
	for _, ref := range []*pb.TaskRef{t.ref(), {TaskId: unit}, t.ref(), {TaskId: unit}} {
		if _, err := insist(w.t.Context(), w, t.name, w.tasks.KillTask, &pb.KillTaskRequest{Task: ref}, codes.NotFound, codes.DataLoss); err == nil {
			_, _ = insist(w.t.Context(), w, t.name, w.tasks.WaitTask, &pb.WaitTaskRequest{Task: ref}, codes.NotFound, codes.DataLoss)
		}
	}
	t.finish()
	return 1
}
