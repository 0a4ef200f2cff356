package model

import (
	"time"

	"tasklet/runtime"
)

// MaxDaemonDeaths is how often the daemon may die while it downloads a task's image or URIs.
// A restarted daemon takes every launch up again, so one whose image or archive
// kills it would otherwise keep the node down for good. The number is high enough that
// kills from outside hardly ever fall in so many tries, given the DownloadPause between them.
const MaxDaemonDeaths = 5

// Launching reports whether the task's launch is under way, or is about to be.
func (t *Task) Launching() bool {
	return t.Phase() == runtime.Created && !t.Notes.Kill.Wanted() && !t.Notes.AwaitingStart && t.Notes.Wait == nil && !t.Unreadable() && !t.IsAssigned()
}

// Downloads reports whether a stage has the daemon decode what comes from outside. A launch
// in any other stage cannot be what the daemon died of, however long it waits there.
func Downloads(stage runtime.Stage) bool {
	return stage == runtime.StageImage || stage == runtime.StageFetch
}

// WithDownloading returns the notes of a task whose download begins or ends. It also ends when the
// daemon stops in good order.
func (t *Task) WithDownloading(downloading bool) Notes {
	notes := t.Notes
	notes.Downloading = downloading
	return notes
}

// WithInterruption returns the notes of a task that is Interrupted.
func (t *Task) WithInterruption() Notes {
	notes := t.WithDownloading(false)
	notes.DaemonDeaths++
	return notes
}

// DownloadPause is how long a new daemon waits before it takes up a download in which others have died. Daemons
// that something else kills in quick succession then die in the pause, where that is not held against the task.
func (t *Task) DownloadPause() time.Duration {
	const forEachDeath = 500 * time.Millisecond
	deaths := t.Notes.DaemonDeaths
	if t.Interrupted {
		deaths++
	}
	return time.Duration(deaths) * forEachDeath
}
