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

// ErrMayHaveRun marks a launch that failed when its process may have begun.
var ErrMayHaveRun = errors.New("its launch was cut short")

// MayHaveRun makes a cause ErrMayHaveRun.
func MayHaveRun(cause error) error { return fmt.Errorf("%w (%w)", ErrMayHaveRun, cause) }

const (
	// abortPatience is how long a launch under way may go on once it is unwanted.
	// Ending it loses the status, and on a busy node a sound launch takes seconds.
	abortPatience = 10 * time.Second
	writeRetry    = time.Second
)

// Keeper starts and watches the processes of one node.
type Keeper struct {
	book record.Book
	host Host

	// work is read-locked by whatever has state that is not yet in a record.
	work sync.RWMutex

	turns wait.Turns[runtime.ID]

	mu        sync.Mutex
	launching map[runtime.ID]Launcher
	watched   map[runtime.ID]bool
	sessions  map[*session]bool
	// left is signalled when a session ends.
	left *sync.Cond
}

// New returns a keeper that has adopted every unit that has not ended.
func New(store record.Store, host Host) (*Keeper, error) {
	k := &Keeper{
		book:      record.Book{Store: store},
		host:      host,
		launching: map[runtime.ID]Launcher{},
		watched:   map[runtime.ID]bool{},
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

// AwaitSolitude returns once no daemon is connected.
func (k *Keeper) AwaitSolitude() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for len(k.sessions) > 0 {
		k.left.Wait()
	}
}

// take waits until no other operation holds the unit.
func (k *Keeper) take(id runtime.ID) (release func()) {
	k.work.RLock()
	end, _ := k.turns.Take(context.Background(), id)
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
	if _, err := k.book.Process(id); !errors.Is(err, record.ErrNoValue) {
		return false, err
	}
	if _, err := k.book.Outcome(id); !errors.Is(err, record.ErrNoValue) {
		return false, err
	}
	return true, nil
}

// start launches a unit's process, with the reserved launcher if there is one.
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
	k.mu.Lock()
	k.launching[id] = launcher
	k.mu.Unlock()

	p, err := launcher.Run(id, plan, func(p record.Process) error { return k.book.SetProcess(id, p) })
	if errors.Is(err, ErrMayHaveRun) {
		k.finish(id, runtime.Outcome{FinishedAt: time.Now(), Interrupted: shorten(err.Error())})
		return nil
	} else if err != nil {
		k.neverStarted(id, err.Error())
		return nil
	}
	return k.watch(id, p)
}

// abort makes sure that a unit that has not started never will.
func (k *Keeper) abort(id runtime.ID, reason string) error {
	impatience := time.AfterFunc(abortPatience, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if launcher := k.launching[id]; launcher != nil {
			launcher.Discard()
		}
	})
	release := k.take(id)
	defer release()
	impatience.Stop()
	if fresh, err := k.unclaimed(id); !fresh {
		return err
	}
	k.neverStarted(id, reason)
	return nil
}

// adopt watches a unit that an earlier keeper launched.
func (k *Keeper) adopt(id runtime.ID) error {
	release := k.take(id)
	defer release()
	k.mu.Lock()
	watched := k.watched[id]
	k.mu.Unlock()
	if watched {
		return nil
	}
	if _, err := k.book.Outcome(id); !errors.Is(err, record.ErrNoValue) {
		return err
	}
	p, err := k.book.Process(id)
	if errors.Is(err, record.ErrNoValue) {
		return nil
	} else if err != nil {
		return err
	}
	return k.watch(id, *p)
}

// watch confirms a claim, if need be, and arranges for the outcome.
func (k *Keeper) watch(id runtime.ID, p record.Process) error {
	if p.StartedAt.IsZero() && p.PID != 0 {
		p.StartedAt = time.Now()
		persist(id, func() error { return k.book.SetProcess(id, p) })
	}
	k.setWatched(id, true)
	err := k.host.Watch(id, p, func(outcome runtime.Outcome) { k.finish(id, outcome) })
	if err != nil {
		k.setWatched(id, false)
	}
	return err
}

func (k *Keeper) setWatched(id runtime.ID, watched bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if watched {
		k.watched[id] = true
	} else {
		delete(k.watched, id)
	}
}

func (k *Keeper) neverStarted(id runtime.ID, reason string) {
	k.finish(id, runtime.Outcome{FinishedAt: time.Now(), NotStarted: shorten(reason)})
}

// shorten fits a reason, which may quote a long argument, in a record.
func shorten(reason string) string {
	const most = 2000
	if len(reason) > most {
		return reason[:most/2] + "..." + reason[len(reason)-most/2:]
	}
	return reason
}

func (k *Keeper) finish(id runtime.ID, outcome runtime.Outcome) {
	persist(id, func() error { return k.book.SetOutcome(id, outcome) })
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.watched, id)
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
