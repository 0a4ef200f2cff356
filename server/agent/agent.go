package agent

import (
	"context"
	"crypto/sha256"
	"os"
	"path/filepath"
	"time"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
	"tasklet/runtime/disk"
	"tasklet/runtime/fetcher"
	"tasklet/runtime/images"
	"tasklet/runtime/volumes"
	"tasklet/server/agent/contenders"
	"tasklet/server/agent/datadisk"
	"tasklet/server/agent/users"
	"tasklet/server/collector"
	"tasklet/server/history"
	"tasklet/server/model"
	"tasklet/server/resources"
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
	// GPUs names the CDI devices that tasks get for their gpus.
	GPUs []string
	// DynamicUsers is nil on a node that cannot have any. DefaultUser is as in model.Users.
	DynamicUsers runtime.DynamicUsers
	DefaultUser  string
	Version      string
	// Settings and Flags are only shown.
	Settings map[string]string
	Flags    []string
	// DiskInterval is the pause between two measurements of a task, and zero
	// for none. GCInterval is that between two collections.
	DiskInterval, GCInterval time.Duration
	GC                       collector.Policy
	// Observer may be nil.
	Observer Observer
	// LaunchCRI translates a task of model.CRIFramework for the runtime.
	LaunchCRI func(model.Task) (runtime.Launch, error)
	// ServeExecutors begins to serve the executor API, unless it has already, and returns its
	// address. It is called only once there is a custom executor. It may be nil.
	ServeExecutors func(*Agent) (string, error)
}

// Observer is told how tasks fare. It must not block, or call the agent.
type Observer interface {
	// Stage is called as each stage of a launch ends.
	Stage(name string, took time.Duration)
	// Ended is called when this daemon sees a task end.
	Ended(status *pb.Status)
}

// Agent puts the parts together, and reports on the node as a whole.
type Agent struct {
	Tasks       *Tasks
	Restarts    *Restarts
	Pods        *Pods
	Frameworks  *Frameworks
	Updates     *Updates
	Sessions    *Sessions
	Maintenance *Maintenance
	Volumes     *Volumes
	Executors   *Executors
	// Contenders has the Mesos shims that are connected.
	Contenders   *contenders.Table
	Reservations *Reservations

	core       *core
	node       *nodeRecord
	table      *taskTable
	admission  *admission
	resizer    *resizer
	reconciler *reconciler
	disk       *datadisk.Manager
}

// Open lists the runtime's units, and returns an agent that knows them all.
func Open(ctx context.Context, config Config) (*Agent, error) {
	a := assemble(ctx, config)
	leftovers := a.core.volumes.Leftovers()
	if err := a.reconciler.recover(ctx); err != nil {
		a.Close()
		return nil, err
	}
	for _, dir := range leftovers {
		a.core.removeLater(dir)
	}
	a.Executors.resume()
	background := &a.core.background
	background.Go(a.reconciler.run)
	background.Go(a.Sessions.markOutput)
	background.Go(a.resizer.updateOOMScores)
	background.Go(a.disk.Run)
	// The first launch would otherwise have to wait for this. It also meets any error again.
	background.Go(func() { _ = a.admission.users.Refresh() })
	return a, nil
}

// assemble makes the parts, and gives each the others that it calls.
func assemble(ctx context.Context, config Config) *Agent {
	c := &core{rt: config.Runtime, config: config, history: history.Store{Dir: filepath.Join(config.DataDir, "history")}}
	c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	c.volumes = &volumes.Store{Dir: filepath.Join(config.DataDir, "volumes"), Disk: config.Disk, RemoveLater: c.removeLater}
	host := config.Runtime.Info()
	c.journal = c.history.OpenJournal(host.BootID)
	total := config.Resources.WithDefaults(host.CPUs, host.MemoryBytes, host.DiskBytes)
	node := &nodeRecord{core: c, info: model.Node{
		Total:       total,
		Attributes:  config.Attributes,
		SandboxPath: host.SandboxPath,
		VolumeDir:   c.volumes.Dir,
	}}

	// These three and the parts that they call refer to each other, so they are filled in last.
	table := &taskTable{}
	pods := &Pods{}
	work := &workers{}

	dataDisk := datadisk.Open(c.ctx, datadisk.Config{
		Runtime:         config.Runtime,
		Containers:      config.Containers,
		Images:          config.Images,
		Fetcher:         config.Fetcher,
		History:         c.history,
		Volumes:         c.volumes,
		Disk:            config.Disk,
		DataDir:         config.DataDir,
		SandboxDir:      c.sandboxes(),
		MeasureInterval: config.DiskInterval,
		GCInterval:      config.GCInterval,
		GC:              config.GC,
	}, &diskTasks{core: c, table: table, pods: pods})
	frameworks := &Frameworks{
		core: c, node: node, table: table, workers: work,
		byID: map[string]*framework{model.DefaultFramework: newFramework(model.Default())},
		cri:  newFramework(model.Framework{Spec: &pb.FrameworkSpec{Id: model.CRIFramework}}),
	}
	admit := &admission{
		core: c, node: node, table: table, frameworks: frameworks,
		users: users.NewPool(config.DynamicUsers, c.sandboxes(), table.dynamicUsers),
	}
	named := &Volumes{core: c, table: table}
	reservations := &Reservations{core: c, admission: admit, named: named, configured: total}
	admit.reservations = reservations
	executors := &Executors{core: c, table: table, workers: work, byUnit: map[runtime.ID]*executor{}}
	waiting := &queue{core: c, node: node, table: table, admission: admit, workers: work, tickets: map[*task]uint64{}}
	admit.queue = waiting
	saved := &savedTasks{core: c, table: table, frameworks: frameworks, files: map[history.Key][sha256.Size]byte{}}
	resize := &resizer{core: c, table: table, admission: admit, disk: dataDisk}
	checks := &checker{core: c, node: node, table: table, cancels: map[*task]context.CancelFunc{}}
	reconcile := &reconciler{
		core: c, node: node, table: table, frameworks: frameworks, pods: pods, workers: work, disk: dataDisk, reservations: reservations,
		orphans: map[runtime.ID]bool{},
	}
	restarts := &Restarts{core: c, node: node, table: table, admission: admit, reconciler: reconcile, workers: work}

	*table = taskTable{
		core: c, frameworks: frameworks, pods: pods, admission: admit, checker: checks, workers: work, queue: waiting, saved: saved, executors: executors,
		byUnit:        map[runtime.ID]*task{},
		latest:        map[history.Key]*task{},
		byToken:       map[tokenKey]*task{},
		byIncarnation: map[runtime.ID]*task{},
		coming:        map[runtime.ID]*model.Task{},
		live:          liveSet{tasks: map[*task]bool{}, holders: map[*task]bool{}},
	}
	*pods = Pods{
		core: c, table: table, frameworks: frameworks, admission: admit, reconciler: reconcile, workers: work,
		byID:   map[runtime.ID]*pod{},
		byName: map[string]*pod{},
	}
	*work = workers{
		core: c, node: node, table: table, frameworks: frameworks, pods: pods, admission: admit, resizer: resize, disk: dataDisk, restarts: restarts,
		cleanups: make(chan struct{}, maxCleanups),
	}

	a := &Agent{
		Tasks:        &Tasks{core: c, table: table, admission: admit, resizer: resize, workers: work},
		Restarts:     restarts,
		Pods:         pods,
		Frameworks:   frameworks,
		Updates:      &Updates{core: c, table: table, frameworks: frameworks},
		Sessions:     &Sessions{core: c, node: node, table: table, slots: make(chan struct{}, model.MaxSessions)},
		Maintenance:  &Maintenance{core: c, node: node, table: table, frameworks: frameworks, workers: work},
		Volumes:      named,
		Executors:    executors,
		Contenders:   contenders.NewTable(),
		Reservations: reservations,
		core:         c,
		node:         node,
		table:        table,
		admission:    admit,
		resizer:      resize,
		reconciler:   reconcile,
		disk:         dataDisk,
	}
	executors.agent = a
	return a
}

// Close stops all work and ends the subscriptions. Tasks go on.
func (a *Agent) Close() {
	a.core.mu.Lock()
	a.core.serving = false
	var launching []*task
	for t := range a.table.live.tasks {
		if t.Launching() && !t.Interrupted {
			launching = append(launching, t)
		}
	}
	a.core.mu.Unlock()
	// The next daemon counts a death against each launch that it finds downloading, so we take
	// that word back. Notes cannot be written after cancel.
	for _, t := range launching {
		a.table.noteDownloading(t, false)
	}
	a.core.cancel()
	a.core.background.Wait()
	a.core.journal.Close()
}

// Node describes the node as it is now.
func (a *Agent) Node() *pb.Node {
	info := a.core.rt.Info()
	hostname, _ := os.Hostname()
	a.core.mu.Lock()
	defer a.core.mu.Unlock()
	node := a.node.info
	total := a.Reservations.configured
	held := a.table.live.used()
	used := resources.Add(held.Unreserved(), a.admission.ports.InUse(total), a.Reservations.state.Reserved.Plain())
	none := total.Minus(total) // With this, even a resource that is unused is named.
	return &pb.Node{
		Id:             node.ID,
		BootId:         info.BootID,
		Hostname:       hostname,
		Version:        a.core.config.Version,
		Os:             info.OS,
		Driver:         info.Driver,
		LimitsEnforced: info.EnforcesLimits,
		Total:          total.Proto(),
		Used:           resources.Add(none, used).Proto(),
		Free:           total.Minus(used).Proto(),
		Reservations:   a.Reservations.current().View(held),
		Attributes:     node.Attributes,
		LiveTasks:      uint32(a.table.live.count()),
		Drain:          a.Maintenance.view(),
		Settings:       a.core.config.Settings,
		Flags:          a.core.config.Flags,
	}
}

// Census has an entry for each framework, by its ID.
func (a *Agent) Census() map[string]Census { return a.Frameworks.census() }

// ListStats measures the running tasks of a framework or, with no ID, of all.
func (a *Agent) ListStats(ctx context.Context, frameworkID string) []*pb.ListTaskStatsResponse_Entry {
	return a.Tasks.listStats(ctx, frameworkID)
}
