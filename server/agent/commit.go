package agent

import (
	"log/slog"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/server/model"
)

// commitTimeout is how long a disk that does not answer can hide the end of a task.
const commitTimeout = 5 * time.Second

// commitEnd puts a task's result on the disk, given its unit that has just ended. It comes before the end
// is shown, so that a power cut cannot take back what a client has been told. The caller
// must hold t.recordMu. A CRI container has no history, so nothing of it outlasts a reboot.
func (w *workers) commitEnd(t *task, unit runtime.Unit) {
	w.mu.Lock()
	ended := t.Task
	w.mu.Unlock()
	if ended.Observe(unit); !ended.Superseded && !t.isCRI() {
		w.commit(resultOf(ended))
	}
}

// commitFoundEnds is commitEnd for the tasks that had ended when this daemon found them.
// The caller must hold mu. That holds up no call, since the daemon does not serve yet,
// and it keeps the workers from storing a result that would then pass for committed.
func (w *workers) commitFoundEnds() {
	var results []*pb.Task
	for _, t := range w.table.byUnit {
		if t.Ended() && !t.Superseded && !t.isCRI() && !w.history.Has(t.key, t.At) {
			results = append(results, resultOf(t.Task))
		}
	}
	if len(results) > 0 {
		w.commit(results...)
	}
}

func resultOf(t model.Task) *pb.Task {
	result := t.View()
	result.Timeline = t.Timeline()
	result.Attempts = t.PastAttempts()
	return result
}

func (w *workers) commit(results ...*pb.Task) {
	select {
	case <-w.journal.Commit(results...):
	case <-time.After(commitTimeout):
		slog.Warn("the disk is slow, so a task's end is reported before it is stored")
	}
}
