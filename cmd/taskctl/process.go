package main

import (
	"strings"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
	"tasklet/server/dockeropts"
)

// processFlags are the settings that a task can have with an image or without. They come after --image.
func (s *specFlags) processFlags() {
	s.one("workdir,w", "working directory (default the image's, or the sandbox)", sets(parse.Verbatim, parse.WorkingDirOf))
	s.many("ulimit", "NAME=SOFT[:HARD], such as nofile=65536", func(spec *pb.TaskSpec, value string) error {
		limit, err := dockeropts.ParseUlimit(value)
		if err == nil {
			dockeropts.SetUlimit(spec, limit)
		}
		return err
	})
	s.many("cap-add", "a Linux capability to give it, or ALL", func(spec *pb.TaskSpec, value string) error {
		spec.AddCapabilities = append(spec.AddCapabilities, strings.Split(value, ",")...)
		return nil
	})
	s.many("cap-drop", "a Linux capability to take from it, or ALL", func(spec *pb.TaskSpec, value string) error {
		spec.DropCapabilities = append(spec.DropCapabilities, strings.Split(value, ",")...)
		return nil
	})
	s.one("stop-signal", "the signal that a kill begins with (default the image's, or SIGTERM)",
		sets(parse.Verbatim, func(t *pb.TaskSpec) *string { return &t.StopSignal }))
	s.one("oom-policy", "when the kernel kills one of its processes for want of memory: kill the rest (the default), or continue",
		sets(parse.OOMPolicy, func(t *pb.TaskSpec) *pb.OomPolicy { return &t.OomPolicy }))
}

// isolationFlags are the settings that only a container can have.
func (s *specFlags) isolationFlags() {
	toggle := func(name, usage string, field func(*pb.Container) *bool) {
		s.toggle(name, usage, func(spec *pb.TaskSpec, on bool) error {
			if spec.GetContainer() == nil {
				return errNeedsImage
			}
			*field(spec.Container) = on
			return nil
		})
	}
	toggle("read-only", "mount the image's files read-only", func(c *pb.Container) *bool { return &c.ReadOnlyRoot })
	toggle("init", "run an init as PID 1, which passes signals on and reaps orphans", func(c *pb.Container) *bool { return &c.Init })
	toggle("privileged", "give the container every capability and device, and so the whole host", func(c *pb.Container) *bool { return &c.Privileged })
	s.one("shm-size", "the size of /dev/shm (default 64m)", inImage(sets(parse.SizeWithUnit, func(t *pb.TaskSpec) *uint64 { return &t.Container.ShmBytes })))
	s.many("tmpfs", "PATH[:size=64m,mode=1777,exec] of a directory in memory", inImage(func(spec *pb.TaskSpec, value string) error {
		tmpfs, err := dockeropts.ParseTmpfs(value)
		spec.Container.Tmpfs = append(spec.Container.Tmpfs, tmpfs)
		return err
	}))
	s.many("device", "HOST_PATH[:CONTAINER_PATH][:rwm] of a device to give it", inImage(func(spec *pb.TaskSpec, value string) error {
		device, err := dockeropts.ParseDevice(value)
		spec.Container.Devices = append(spec.Container.Devices, device)
		return err
	}))
}
