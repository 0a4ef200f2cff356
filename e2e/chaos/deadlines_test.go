//go:build linux

package chaos

import (
	"time"

	"tasklet/e2e/chaos/checker"
	"tasklet/e2e/testbed"
	"tasklet/runtime"
	"tasklet/runtime/record"
)

// crashOverDeadlines kills the daemon when one task has a time limit and another is in its
// grace period. The daemon stays down until both have died, so only the keeper can have
// killed them. With newKeeper, that is not the keeper that was first given the deadlines.
func (w *world) crashOverDeadlines(d dice, newKeeper bool) {
	limited, deaf := stays, stays
	limited.MaxTime = 200*time.Millisecond + d.upTo(500*time.Millisecond)
	deaf.Grace = limited.MaxTime
	deaf.stubborn = true
	var tasks []*task
	for _, s := range []script{deaf, limited} {
		s.Image = d.percent(30)
		t := w.newTask(oneOf(d, standing...), s)
		if t.launch(false) {
			tasks = append(tasks, t)
		}
	}
	for _, t := range tasks {
		if t.stubborn {
			t.kill()
			w.await(w.t.Context(), t.stopping)
		}
	}

	if newKeeper {
		w.crash(checker.KillKeeper, "", func() {})
	}
	w.crash(checker.KillDaemon, "until the deadlines", func() {
		for _, t := range tasks {
			if !w.await(w.t.Context(), t.dead) {
				w.mark(checker.Overstayed, t.name)
			}
		}
	})
	for _, t := range tasks {
		t.finish()
	}
}

func (t *task) dead() bool { return !testbed.Alive(int(t.view.GetPid())) }

// stopping is true once the daemon has begun to carry out a kill, which it does after it has answered.
func (t *task) stopping() bool {
	_, err := record.Table{Store: t.Records()}.Stop(runtime.ID(t.view.GetIncarnation()))
	return err == nil || t.dead()
}
