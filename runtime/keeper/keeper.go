// Package keeper is the part of the keeper that is the same on every OS. The keeper
// outlives the daemon: it starts each unit's process once, kills it at its deadline, and
// records how it ends.
//
// It runs in tasklet-keeper. It writes the process and the outcome of a record, and
// reaches the OS only through Host, which each platform's keeper folder implements.
package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"tasklet/runtime"
	"tasklet/runtime/record"
	"tasklet/runtime/wait"
)

// Host is what the keeper needs of an operating system.
type Host interface {
	// NewLauncher returns a process that waits to become a unit's.
	NewLauncher() (Launcher, error)
	// Watch calls ended once, when p has exited: perhaps before it returns.
	Watch(id runtime.ID, p record.Process, ended func(runtime.Outcome)) error
	// Resume takes over a launch whose claim names a launcher, from a keeper that has died.
	Resume(id runtime.ID, claim record.Process) Launch
	// FlushExit returns once any exit of the unit that the OS has already reported is dealt with.
	FlushExit(id runtime.ID)
	// Killable reports whether p still runs, and Kill can end it.
	Killable(p record.Process) bool
	// Kill ends all the processes of p's unit.
	Kill(p record.Process)
	// Upgrade replaces the keeper with program. It returns only on failure.
	Upgrade(program string) error
}

// Launcher is a process that waits to become a unit's.
type Launcher interface {
	// Ready, which is optional, waits until the process is fit to be moved.
	Ready() (pid int, err error)
	// Run carries out a plan in the host's own format. Nothing of the unit runs
	// before claim has succeeded. After an error nothing runs, and unless that is
	// ErrMayHaveRun, nothing ever did.
	Run(id runtime.ID, plan json.RawMessage, claim func(record.Process) error) (record.Process, error)
	// Discard ends the process, even in the middle of Run.
	Discard()
}

// Launch is one that an earlier keeper began.
type Launch interface {
	// Wait returns what Launcher.Run would have.
	Wait() (record.Process, error)
	// Discard ends its launcher, even in the middle of Wait.
	Discard()
}

// ErrMayHaveRun marks a launch that failed when its process may have begun.
var ErrMayHaveRun = errors.New("its launch was cut short")

// MayHaveRun makes a cause ErrMayHaveRun.
func MayHaveRun(cause error) error { return fmt.Errorf("%w (%w)", ErrMayHaveRun, cause) }

const (
	// abortTimeout is how long a launch under way may go on once it is unwanted.
	// Ending it loses the status, and on a busy node a sound launch takes seconds.
	abortTimeout = 10 * time.Second
	writeRetry   = time.Second
)

// Keeper starts and watches the processes of one node.
type Keeper struct {
	table record.Table
	host  Host

	// work is read-locked by whatever has state that is not yet in a record.
	work sync.RWMutex

	turns wait.KeyedMutex[runtime.ID]

	mu sync.Mutex
	// launching has a function that discards each launch under way.
	launching map[runtime.ID]func()
	watched   map[runtime.ID]*watch
	sessions  map[*session]bool
	// left is signalled when a session ends.
	left *sync.Cond
}

// New returns a keeper that has adopted every unit that has not ended.
func New(store record.Store, host Host) (*Keeper, error) {
	k := &Keeper{
		table:     record.Table{Store: store},
		host:      host,
		launching: map[runtime.ID]func(){},
		watched:   map[runtime.ID]*watch{},
		sessions:  map[*session]bool{},
	}
	k.left = sync.NewCond(&k.mu)
	ids, err := store.IDs()
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if err := k.adopt(id); err != nil {
			slog.Warn("cannot adopt", "unit", id, "error", err)
		}
	}
	return k, nil
}

// Activity counts the connected daemons, and the units that need the keeper.
func (k *Keeper) Activity() (daemons, units int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.sessions), len(k.watched) + k.turns.Len()
}

// AwaitNoDaemon returns once no daemon is connected.
func (k *Keeper) AwaitNoDaemon() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for len(k.sessions) > 0 {
		k.left.Wait()
	}
}

// take waits until no other operation holds the unit. It also holds off an upgrade,
// which would lose whatever the operation has not yet put on record.
func (k *Keeper) take(id runtime.ID) (release func()) {
	k.work.RLock()
	end, _ := k.turns.Lock(context.Background(), id)
	return func() {
		k.mu.Lock()
		delete(k.launching, id)
		k.mu.Unlock()
		end()
		k.work.RUnlock()
	}
}

// unclaimed reports whether the unit has neither been launched nor ended.
func (k *Keeper) unclaimed(id runtime.ID) (bool, error) {
	if _, err := k.table.Process(id); !errors.Is(err, record.ErrNoValue) {
		return false, err
	}
	if _, err := k.table.Outcome(id); !errors.Is(err, record.ErrNoValue) {
		return false, err
	}
	return true, nil
}

// start launches a unit's process, with the reserved launcher if there is one.
//
// A daemon that has died may have asked for the same launch, so start does nothing
// for a unit that is claimed or has ended. The claim is written before anything
// runs. If the keeper dies after that, its successor finds the claim and never
// launches again. It resumes the launch if the claim names a launcher.
func (k *Keeper) start(id runtime.ID, plan json.RawMessage, launcher Launcher) error {
	release := k.take(id)
	defer release()
	if fresh, err := k.unclaimed(id); !fresh {
		if launcher != nil {
			launcher.Discard()
		}
		return err
	}
	if launcher == nil {
		var err error
		if launcher, err = k.host.NewLauncher(); err != nil {
			k.neverStarted(id, err.Error())
			return nil
		}
	}
	k.setLaunching(id, launcher.Discard)
	p, err := launcher.Run(id, plan, func(p record.Process) error { return k.table.SetProcess(id, p) })
	return k.conclude(id, p, err)
}

func (k *Keeper) setLaunching(id runtime.ID, discard func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.launching[id] = discard
}

// conclude records what came of a launch: the process that runs, or an outcome.
func (k *Keeper) conclude(id runtime.ID, p record.Process, launchErr error) error {
	if errors.Is(launchErr, ErrMayHaveRun) {
		k.finish(id, runtime.Outcome{FinishedAt: time.Now(), Interrupted: record.Shorten(launchErr.Error())})
		return nil
	} else if launchErr != nil {
		k.neverStarted(id, launchErr.Error())
		return nil
	}
	if p.StartedAt.IsZero() {
		p.StartedAt = time.Now()
	}
	p.Launcher = nil
	persist(id, func() error { return k.table.SetProcess(id, p) })
	return k.watch(id, p)
}

// abort makes sure that a unit that has not started never will. It waits for a launch
// under way, and kills that launch's launcher if it takes longer than abortTimeout.
func (k *Keeper) abort(id runtime.ID, reason string) error {
	timer := time.AfterFunc(abortTimeout, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if discard := k.launching[id]; discard != nil {
			discard()
		}
	})
	release := k.take(id)
	defer release()
	timer.Stop()
	if fresh, err := k.unclaimed(id); !fresh {
		return err
	}
	k.neverStarted(id, reason)
	return nil
}

// adopt watches a unit that an earlier keeper launched. If that launch is still
// under way, it is seen through in the background, and holds the unit's turn until then.
func (k *Keeper) adopt(id runtime.ID) error {
	release := k.take(id)
	p, err := k.unwatched(id)
	if p != nil && p.Launcher != nil {
		launch := k.host.Resume(id, *p)
		k.setLaunching(id, launch.Discard)
		go func() {
			defer release()
			started, err := launch.Wait()
			if err := k.conclude(id, started, err); err != nil {
				slog.Warn("cannot adopt", "unit", id, "error", err)
			}
		}()
		return nil
	}
	defer release()
	switch {
	case p == nil:
		return err
	case p.StartedAt.IsZero() && p.PID != 0: // The claim named the process, and is all that its keeper wrote.
		return k.conclude(id, *p, nil)
	default:
		return k.watch(id, *p)
	}
}

// unwatched returns the process of a unit that is claimed, and is neither watched nor ended. Otherwise it is nil.
func (k *Keeper) unwatched(id runtime.ID) (*record.Process, error) {
	if k.watches(id) {
		return nil, nil
	}
	// A damaged outcome says nothing, so the process decides, and the outcome is written anew.
	if _, err := k.table.Outcome(id); !errors.Is(err, record.ErrNoValue) && !errors.Is(err, record.ErrDamaged) {
		return nil, err
	}
	p, err := k.table.Process(id)
	if errors.Is(err, record.ErrNoValue) {
		return nil, nil
	}
	return p, err
}

// catchUp answers a daemon that will read the unit's record next. That daemon has found
// a launch claimed, has written a deadline, or has seen the process dead a moment before we did.
func (k *Keeper) catchUp(id runtime.ID) error {
	if err := k.adopt(id); err != nil {
		return err
	}
	k.take(id)() // This waits for a launch that adopt has resumed.
	k.armDeadline(id)
	k.host.FlushExit(id)
	return nil
}

func (k *Keeper) watches(id runtime.ID) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.watched[id] != nil
}

// watch arranges for the unit's deadline and its outcome.
func (k *Keeper) watch(id runtime.ID, p record.Process) error {
	k.mu.Lock()
	k.watched[id] = &watch{process: p}
	k.mu.Unlock()
	err := k.host.Watch(id, p, func(outcome runtime.Outcome) {
		outcome.Overdue = p.MaxTime > 0 && k.table.Overdue(id)
		k.finish(id, outcome)
	})
	if err != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.unwatch(id)
		return err
	}
	k.armDeadline(id)
	return nil
}

// unwatch needs k.mu.
func (k *Keeper) unwatch(id runtime.ID) {
	if w := k.watched[id]; w != nil && w.timer != nil {
		w.timer.Stop()
	}
	delete(k.watched, id)
}

func (k *Keeper) neverStarted(id runtime.ID, reason string) {
	k.finish(id, runtime.Outcome{FinishedAt: time.Now(), NotStarted: record.Shorten(reason)})
}

// finish records an outcome and only then announces it, so that a daemon that acts on
// the announcement finds the outcome. One that misses it finds it in its next listing.
func (k *Keeper) finish(id runtime.ID, outcome runtime.Outcome) {
	persist(id, func() error { return k.table.SetOutcome(id, outcome) })
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unwatch(id)
	for s := range k.sessions {
		s.announce(id)
	}
}

// persist repeats a write that only the keeper can make. It can fail only
// while the kernel is out of memory, or because the record is gone.
func persist(id runtime.ID, write func() error) {
	for {
		err := write()
		if err == nil || errors.Is(err, runtime.ErrNotFound) {
			return
		}
		slog.Error("cannot write to a record; will try again", "unit", id, "error", err)
		time.Sleep(writeRetry)
	}
}

// upgrade waits a little for launches under way, but never blocks new ones
// behind one that hangs.
func (k *Keeper) upgrade(program string) error {
	const tries, pause = 500, 10 * time.Millisecond
	for range tries {
		if k.work.TryLock() {
			defer k.work.Unlock()
			return k.host.Upgrade(program)
		}
		time.Sleep(pause)
	}
	return errors.New("a launch is still under way")
}
