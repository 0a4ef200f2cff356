package disk

import (
	"io/fs"

	"tasklet/runtime"
)

// Resource is something that a file system can run out of.
type Resource string

// The resources.
const (
	Bytes  Resource = "bytes"
	Inodes Resource = "inodes"
)

// Resources lists them all.
var Resources = []Resource{Bytes, Inodes}

// Of picks the resource's part of a usage.
func (r Resource) Of(usage runtime.DiskUsage) int64 {
	if r == Inodes {
		return int64(usage.Inodes)
	}
	return int64(usage.Bytes)
}

// Space is a file system's size, and what is left of it. As with df, room that
// is kept for root is in neither. One that sets no bound on a resource has zero of it in both.
type Space struct {
	Total runtime.DiskUsage `json:"total"`
	Free  runtime.DiskUsage `json:"free"`
}

// Space measures dir's file system.
func (d Disk) Space(dir string) (Space, error) {
	space, err := d.OS.Space(dir)
	if err != nil {
		return Space{}, &fs.PathError{Op: "measure the file system of", Path: dir, Err: err}
	}
	return space, nil
}

// Margins are the amounts of one resource by which a node judges its disk.
type Margins struct {
	// Floor is what tasks are to leave free. It buys the time to stop one that does not.
	Floor int64
	// Reserve is what the node sets aside in a Reserve, for when that was too late.
	Reserve int64
	// Small is too little to be worth ending a task for, or removing what one left.
	Small int64
}

// Margins grow with the file system, up to a bound.
func (s Space) Margins(r Resource) Margins {
	const mebibyte = 1 << 20
	total := r.Of(s.Total)
	if r == Inodes {
		return Margins{Floor: min(total/32, 16384), Reserve: min(total/64, 128), Small: 32}
	}
	return Margins{
		Floor:   min(total/32, 256*mebibyte),
		Reserve: min(total/64, 32*mebibyte),
		Small:   min(max(total/256, mebibyte/4), mebibyte),
	}
}

// Exhausted reports whether so little is free that writes may be failing. A file
// system can refuse them some way short of its last block.
func (s Space) Exhausted(r Resource) bool {
	m := s.Margins(r)
	return r.Of(s.Free) < min(m.Small, m.Reserve/4)
}
