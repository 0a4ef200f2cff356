//go:build linux

// Package quota bounds folders with the project quotas of XFS and ext4. It keeps
// no list: the file system knows which IDs are in use, and a folder has its own in an attribute.
//
// It runs in taskletd. It sets the project IDs of folders, and their limits.
package quota

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Project is a project's ID. Zero is that of all files that are in none.
type Project uint32

// Our IDs are far above those that people choose, and that Docker and the kubelet count up from.
const (
	firstProject Project = 0x7000_0000
	projectCount Project = 0x0fff_ffff
)

// attribute has a folder's project. The folder's own ID will not do: its owner
// can change that, and we would then set and lift the limits of someone else.
const attribute = "trusted.tasklet.project"

// ownMark is a soft limit on inodes that is never reached. It tells our limits from the operator's.
const ownMark = math.MaxInt32 - 1

// FileSystem is the one that has Dir.
type FileSystem struct {
	Dir string
	// claiming is held from finding an unused ID until a folder has it.
	claiming sync.Mutex
}

// Find returns nil unless dir's file system counts projects and this process may set their limits.
// If dir is in a project of the operator's, what is beneath it stays there, and so that gives nil too.
func Find(dir string) *FileSystem {
	f := &FileSystem{Dir: dir}
	if _, err := f.get(firstProject); err != nil {
		return nil
	}
	if current, err := projectOf(dir); err != nil || current != 0 {
		return nil
	}
	return f
}

// Of gives the project that Claim gave a folder, or zero.
func Of(dir string) (Project, error) {
	var value [4]byte
	_, err := unix.Lgetxattr(dir, attribute, value[:])
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOENT) {
		return 0, nil
	}
	return Project(binary.LittleEndian.Uint32(value[:])), os.NewSyscallError("getxattr", err)
}

// Claim gives an empty folder a project of its own, unless it has one.
func (f *FileSystem) Claim(dir string) (Project, error) {
	f.claiming.Lock()
	defer f.claiming.Unlock()
	project, err := Of(dir)
	if err != nil {
		return 0, err
	}
	if project == 0 {
		if project, err = f.unused(); err != nil {
			return 0, err
		}
		if err := unix.Lsetxattr(dir, attribute, binary.LittleEndian.AppendUint32(nil, uint32(project)), 0); err != nil {
			return 0, os.NewSyscallError("setxattr", err)
		}
	}
	return project, project.Add(dir)
}

// unused finds a project with no file and no limit. It draws at random, so that
// daemons that share the file system do not reach for the same one.
func (f *FileSystem) unused() (Project, error) {
	const tries = 100
	for range tries {
		project := firstProject + rand.N(projectCount)
		found, err := f.get(project)
		if err != nil {
			return 0, err
		}
		if found.inodes|found.bytes|found.hardBlocks|found.softBlocks|found.hardInodes|found.softInodes == 0 {
			return project, nil
		}
	}
	return 0, fmt.Errorf("the project IDs from %d on are in use", firstProject)
}

// slackBytes is how far past its limit a project's writes are refused. XFS takes a write
// in pieces of up to 4 MiB, and refuses a piece whole. With any less, a project could be
// refused and yet be within its limit, and nothing would show that it had been.
//
// The odd half is for making files. XFS sets aside a power of two past the end of a growing
// file, which would otherwise take the whole of a round quota before the limit is reached.
const slackBytes = 4<<20 + 512<<10

// SetLimit replaces a project's limit, or with zero lifts it.
func (f *FileSystem) SetLimit(project Project, bytes int64) error {
	if bytes == 0 {
		return f.set(project, dquot{})
	}
	return f.set(project, dquot{hardBlocks: uint64(bytes+slackBytes) / blockBytes, softInodes: ownMark})
}

// Over gives what a project uses if that is over its limit, and else zero.
func (f *FileSystem) Over(project Project) (usedBytes int64, err error) {
	over := func() (int64, error) {
		found, err := f.get(project)
		if err != nil || found.hardBlocks == 0 || found.bytes+slackBytes <= found.hardBlocks*blockBytes {
			return 0, err
		}
		return int64(found.bytes), nil
	}
	if usedBytes, err = over(); usedBytes == 0 {
		return 0, err
	}
	f.dropPreallocation(project)
	return over()
}

// Sweep lifts those of our limits whose project has no file left.
func (f *FileSystem) Sweep() error {
	for from := firstProject; ; {
		found, err := f.next(from)
		project := Project(found.id)
		if errors.Is(err, unix.ENOENT) || err == nil && project >= firstProject+projectCount {
			return nil
		} else if err != nil {
			return err
		}
		if found.softInodes == ownMark && found.inodes == 0 {
			if err := f.SetLimit(project, 0); err != nil {
				return err
			}
		}
		from = project + 1
	}
}
