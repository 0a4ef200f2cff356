// Package agent carries the task model out on a runtime. It runs in taskletd, and
// has the one lifecycle of tasks and pods that both the Task API and CRI call.
//
// It reaches processes, cgroups and networks only through the runtime, and files
// only in the data folder. What it has in memory is a cache of the units' records:
// a change is written before it is shown, and a new daemon begins with a listing.
//
// # Parts
//
// The handlers call these, and their errors are gRPC statuses:
//
//	Tasks        launches, kills and shows tasks           tasks.go, launch.go
//	Restarts     restarts, replacements and rollbacks      restart.go
//	Pods         task groups, CRI pods and containers      pod*.go
//	Frameworks   registration, failover and teardown       frameworks.go, teardown.go
//	Updates      status updates and acknowledgements       updates.go, subscription.go
//	Sessions     exec, attach, copies and output           sessions.go, resumable.go, attach.go, copy.go, output.go
//	Maintenance  draining the node                         drain.go
//	Volumes      named volumes                             volumes.go
//	Executors    custom executors and their tasks          executors.go, executorstream.go
//	Reservations reserved resources, persistent volumes    reservations.go
//
// These do the work behind them:
//
//	taskTable    every task on record, and each change     table.go
//	admission    IDs, resources, ports and users           admission.go, ports/, users/
//	queue        tasks that wait for room                  queue.go
//	savedTasks   tasks that come back after a reboot       saved.go
//	workers      a goroutine for each task that has work   worker.go
//	reconciler   listings and hints from the runtime       reconcile.go
//	resizer      limits and OOM scores                     resize.go
//	checker      checks and health checks                  checks.go
//	nodeRecord   the node's ID and drain                   node.go
//	datadisk     disk limits, a full disk and collection   datadisk/
//
// launch.go has a launch from top to bottom, and model.Attempt the steps of a restart.
//
// # Locks
//
// A goroutine takes locks only in this order. The first six are held across I/O,
// and no lock after them is.
//
//  1. Pods.turns, for one pod or container. A container's comes before its init's.
//  2. task.resizeMu.
//  3. The turn of the disk's guard, in package datadisk.
//  4. task.recordMu.
//  5. core.adminMu, Reservations.writeMu, or savedTasks.turns for one task.
//  6. The refresh lock of package users.
//  7. core.mu, which comments call mu.
//  8. Locks that guard only their own state: those of packages users and datadisk,
//     and that of the PodFrontend.
//
// Several parts keep their state under mu rather than under a lock of their own.
// Admission must see the frameworks, the drain, the live tasks and the ports of
// tasks and pods, and take its share, in one step. And when a task changes, its
// group, ports, checks and subscribers must follow in the same step, or a client
// could hear of a task's end and then be refused the resources that it had.
//
// A volume's lock, in package volumes, is held across I/O and comes just before mu.
package agent
