package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/docker/go-units"

	"tasklet/runtime"
	"tasklet/runtime/disk"
)

// DiskSurvey says who had how much of the data disk at one moment. Two of them
// tell a task that is filling the disk from one that is merely big.
type DiskSurvey struct {
	At    time.Time  `json:"at"`
	Space disk.Space `json:"space"`
	// Reserved is what the node's reserve held.
	Reserved map[disk.Resource]int64 `json:"reserved"`
	// Holders has each task by its unit, each group's volumes by the group's ID, and each named volume by its own.
	Holders map[runtime.ID]DiskHolder `json:"holders"`
	// Blurred is true if much room went while they were measured, so that they may have had more.
	Blurred bool `json:"blurred,omitempty"`
}

// DiskHolder is a task, a group's volumes or a named volume.
type DiskHolder struct {
	Used runtime.DiskUsage `json:"used"`
	// RequestBytes is, for volumes, what the tasks that write there leave of their requests.
	RequestBytes int64 `json:"requestBytes,omitempty"`
}

// excess is what it has beyond its request. Inodes cannot be requested.
func (h DiskHolder) excess(r disk.Resource) int64 {
	if r == disk.Inodes {
		return r.Of(h.Used)
	}
	return r.Of(h.Used) - h.RequestBytes
}

func (s DiskSurvey) room(r disk.Resource) int64 { return r.Of(s.Space.Free) + s.Reserved[r] }

// Threshold is how far the free room may fall after this survey before an offender is
// sought. On a disk that is short already, half of what is left may still be used.
func (s DiskSurvey) Threshold(r disk.Resource) int64 {
	return min(s.Space.Margins(r).Floor, r.Of(s.Space.Free)/2)
}

// Outdated reports whether growth should be counted from a new survey, now that
// the disk has that space. None is wanted just above the floor, since whoever
// wrote the last few bytes would then be blamed for all that came before.
func (s DiskSurvey) Outdated(now disk.Space) bool {
	if s.At.IsZero() {
		return true
	}
	outdated := false
	retake := s.Blurred
	for _, r := range disk.Resources {
		before := r.Of(s.Space.Free)
		free := r.Of(now.Free)
		fell := free < before-before/4
		rose := free > before+before/3+now.Margins(r).Small
		nearFloor := free < 2*now.Margins(r).Floor
		if fell && nearFloor {
			return false
		}
		outdated = outdated || fell || rose
		retake = retake && !nearFloor
	}
	return outdated || retake
}

// BlurredSince reports whether the disk lost much of its room between having that space and this survey.
func (s DiskSurvey) BlurredSince(before disk.Space) bool {
	return slices.ContainsFunc(disk.Resources, func(r disk.Resource) bool {
		free := r.Of(s.Space.Free)
		return r.Of(before.Free)-free > free/8
	})
}

// DiskVerdict says why the data disk ran short.
type DiskVerdict struct {
	// Offender is the holder that is to pay, if one is.
	Offender runtime.ID
	// Foreign is true if most of the room went to files that are no holder's.
	Foreign bool
}

// Blame compares a survey of a disk that is short of r with an earlier one.
func (s DiskSurvey) Blame(r disk.Resource, before DiskSurvey) DiskVerdict {
	type suspect struct {
		id             runtime.ID
		growth, excess int64
	}
	var suspects []suspect
	var growthOfAll int64
	for id, holder := range s.Holders {
		growth := s.growth(id, r, before)
		growthOfAll += growth
		suspects = append(suspects, suspect{id, growth, holder.excess(r)})
	}
	if foreign := before.room(r) - s.room(r) - growthOfAll; foreign > growthOfAll {
		return DiskVerdict{Foreign: true}
	}
	slices.SortFunc(suspects, func(a, b suspect) int {
		return cmp.Or(cmp.Compare(b.growth, a.growth), cmp.Compare(b.excess, a.excess), cmp.Compare(a.id, b.id))
	})
	margins := s.Space.Margins(r)
	if len(suspects) == 0 || suspects[0].growth < margins.Small {
		return DiskVerdict{}
	}
	if suspects[0].excess > 0 {
		return DiskVerdict{Offender: suspects[0].id}
	}
	// The one that grew most was promised its room. Another goes in its place if that makes a difference.
	if i := slices.IndexFunc(suspects, func(other suspect) bool { return other.excess >= margins.Floor }); i >= 0 {
		return DiskVerdict{Offender: suspects[i].id}
	}
	return DiskVerdict{Offender: suspects[0].id}
}

// TookMost reports whether over half of the room that has gone since before went to one holder, beyond its request.
func (s DiskSurvey) TookMost(id runtime.ID, r disk.Resource, before DiskSurvey) bool {
	return s.Holders[id].excess(r) > 0 && 2*s.growth(id, r, before) > before.room(r)-s.room(r)
}

func (s DiskSurvey) growth(id runtime.ID, r disk.Resource, before DiskSurvey) int64 {
	return max(r.Of(s.Holders[id].Used)-r.Of(before.Holders[id].Used), 0)
}

// OutOfDisk returns the notes of a task that is to end at once for its use of
// what. That cuts short a grace period, and holds during a launch too.
func (t *Task) OutOfDisk(now time.Time, use DiskUse, what string) Notes {
	notes := t.Notes
	if t.Ended() || notes.Kill.Cause == KillDisk {
		return notes
	}
	if !notes.Kill.Wanted() {
		notes.Kill.At = now
	}
	notes.Kill.Deadline = now
	notes.Kill.Cause = KillDisk
	notes.Kill.Detail = what
	notes.Kill.Disk = use
	return notes
}

// FilledDisk reports whether the task has ended for filling the node's disk.
func (t *Task) FilledDisk() bool {
	use := t.Notes.Kill.Disk
	return t.Ended() && use.Filled != "" && (t.killed() || use.Refused)
}

// describe follows "killed for" or "failed for".
func (u DiskUse) describe(what string) string {
	used := units.BytesSize(float64(u.UsedBytes))
	switch {
	case u.Filled == disk.Inodes:
		return fmt.Sprintf("using up the inodes of the node's disk, with %d files in %s", u.UsedInodes, what)
	case u.Filled == disk.Bytes:
		return fmt.Sprintf("filling the node's disk, with %s in %s", used, what)
	case u.LimitBytes == 0:
		return "want of disk space for " + what
	default:
		return fmt.Sprintf("%s of disk in %s, over the limit of %s", used, what, units.BytesSize(float64(u.LimitBytes)))
	}
}
