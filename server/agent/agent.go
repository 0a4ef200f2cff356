// Package agent carries the task model out on a runtime. What it has in memory
// is only a cache of the units' records.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/fetcher"
	"tasklet/runtime/images"
	"tasklet/runtime/wait"
	"tasklet/server/collector"
	"tasklet/server/history"
	"tasklet/server/model"
	"tasklet/server/resources"
	"tasklet/server/rpcerror"
)

// Config describes a node.
type Config struct {
	Runtime    runtime.Runtime
	Containers runtime.Containers
	Images     *images.Store
	Fetcher    *fetcher.Fetcher
	Disk       disk.Disk
	DataDir    string
	// Resources that are left out are detected.
	Resources  resources.List
	Attributes []*pb.Attribute
	Version    string
	// Settings are only shown.
	Settings map[string]string
	// DiskInterval is the pause between two measurements of a task, and zero
	// for none. GCInterval is that between two collections.
	DiskInterval, GCInterval time.Duration
	GC                       collector.Policy
	// Observer may be nil.
	Observer Observer
	// LaunchCRI translates a task of model.CRIFramework for the runtime.
	LaunchCRI func(model.Task) (runtime.Launch, error)
}

// Agent is a node's tasks and frameworks. Its errors are gRPC statuses.
type Agent struct {
	rt      runtime.Runtime
	config  Config
	history history.Store

	// ctx ends with Close. Work runs under it, never under a caller's context.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
	// chores bounds the clean-ups under way, and sessions the execs and attachments.
	chores, sessions chan struct{}

	// administering orders changes to frameworks and to nodeNotes.
	administering sync.Mutex

	// mu guards the rest, and is never held across I/O.
	mu         sync.Mutex
	serving    bool
	node       model.Node
	nodeNotes  model.NodeNotes
	frameworks map[string]*framework
	units      map[runtime.ID]*task
	live       liveSet
	// latest has the last incarnation of each task ID.
	latest map[history.Key]*task
	tokens map[tokenKey]*task
	groups map[runtime.ID]*group
	// debris has the units that an interrupted Create left, while they are removed.
	debris map[runtime.ID]bool

	// cri owns the CRI containers. It is not among frameworks, so nothing can be asked of it.
	cri *framework
	// pods has the units that are CRI's business.
	pods      map[runtime.ID]bool
	firstPods []runtime.Unit
	watcher   Watcher
}

type tokenKey struct{ framework, token string }

const maxChores = 32

var errClosing = status.Error(codes.Unavailable, "taskletd is stopping")

// unavailable reports a failure of the node that a later try may not meet.
func unavailable(doing string, err error) error {
	if errors.Is(err, runtime.ErrRefused) {
		return rpcerror.From(err)
	}
	return status.Errorf(codes.Unavailable, "cannot %s: %v", doing, err)
}

// Open lists the runtime's units, and returns an agent that knows them all.
func Open(ctx context.Context, config Config) (*Agent, error) {
	info := config.Runtime.Info()
	a := &Agent{
		rt:     config.Runtime,
		config: config,
		node: model.Node{
			Total:       config.Resources.WithDefaults(info.CPUs, info.MemoryBytes, info.DiskBytes),
			Attributes:  config.Attributes,
			SandboxPath: info.SandboxPath,
		},
		history:    history.Store{Dir: filepath.Join(config.DataDir, "history")},
		chores:     make(chan struct{}, maxChores),
		sessions:   make(chan struct{}, model.MaxSessions),
		groups:     map[runtime.ID]*group{},
		frameworks: map[string]*framework{model.DefaultFramework: newFramework(model.Default())},
		units:      map[runtime.ID]*task{},
		live:       liveSet{tasks: map[*task]bool{}},
		latest:     map[history.Key]*task{},
		tokens:     map[tokenKey]*task{},
		debris:     map[runtime.ID]bool{},
		cri:        newFramework(model.Framework{Spec: &pb.FrameworkSpec{Id: model.CRIFramework}}),
		pods:       map[runtime.ID]bool{},
	}
	a.ctx, a.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if err := a.recover(ctx); err != nil {
		a.Close()
		return nil, err
	}
	a.background.Go(a.follow)
	a.background.Go(a.markOutput)
	if config.DiskInterval > 0 {
		a.background.Go(a.watchDisks)
	}
	if config.GC.Delay > 0 {
		a.background.Go(a.keepCollecting)
	}
	return a, nil
}

// Close stops all work and ends the subscriptions. Tasks go on.
func (a *Agent) Close() {
	a.mu.Lock()
	a.serving = false
	a.mu.Unlock()
	a.cancel()
	a.background.Wait()
}

// Node describes the node as it is now.
func (a *Agent) Node() *pb.Node {
	info := a.rt.Info()
	hostname, _ := os.Hostname()
	a.mu.Lock()
	defer a.mu.Unlock()
	used := a.live.used()
	none := a.node.Total.Minus(a.node.Total) // so that every resource is named
	return &pb.Node{
		Id:             a.node.ID,
		BootId:         info.BootID,
		Hostname:       hostname,
		Version:        a.config.Version,
		Os:             info.OS,
		Driver:         info.Driver,
		LimitsEnforced: info.EnforcesLimits,
		Total:          a.node.Total.Proto(),
		Used:           resources.Sum(slices.Values([]resources.List{none, used})).Proto(),
		Free:           a.node.Total.Minus(used).Proto(),
		Attributes:     a.node.Attributes,
		LiveTasks:      uint32(len(a.live.tasks)),
		Drain:          a.drainView(),
		Settings:       a.config.Settings,
	}
}

// await returns nil once done is closed.
func (a *Agent) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-a.ctx.Done():
		return errClosing
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// backoff is the pause after a number of failures in a row.
func backoff(failures int) time.Duration {
	return min(20*time.Millisecond<<min(failures, 10), 10*time.Second)
}

// persevere repeats work in the background until it succeeds. It needs a.mu.
func (a *Agent) persevere(doing string, work func(context.Context) error) {
	if !a.serving {
		return
	}
	a.background.Go(func() {
		for failures := 0; ; failures++ {
			ctx, cancel := context.WithTimeout(a.ctx, actionTimeout)
			err := work(ctx)
			cancel()
			if err == nil || a.ctx.Err() != nil {
				return
			}
			slog.Warn("cannot "+doing+"; will try again", "error", err)
			wait.Sleep(a.ctx, backoff(failures))
		}
	})
}
