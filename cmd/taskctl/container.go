package main

import (
	"context"
	"errors"

	pb "tasklet/api/tasklet/v1"
	"tasklet/cmd/taskctl/internal/parse"
)

var errNeedsImage = errors.New("needs --image")

// inImage wraps the edit of a flag that has a meaning only with --image.
func inImage(apply edit) edit {
	return func(spec *pb.TaskSpec, value string) error {
		if spec.GetContainer() == nil {
			return errNeedsImage
		}
		return apply(spec, value)
	}
}

func (s *specFlags) containerFlags() {
	s.one("image", "run in a container of this image; COMMAND replaces its entry point and command", func(spec *pb.TaskSpec, image string) error {
		if spec.GetContainer() == nil {
			spec.Container = &pb.Container{WorkingDir: spec.GetWorkingDir()}
			spec.WorkingDir = ""
		}
		spec.Container.Image = image
		return nil
	})
	s.toggle("use-entrypoint", "give COMMAND to the image's entry point as arguments", func(spec *pb.TaskSpec, on bool) error {
		switch {
		case spec.GetContainer() == nil:
			return errNeedsImage
		case on && spec.GetCommand().GetShell() != "":
			return errors.New("--shell replaces the entry point; leave out either it or --use-entrypoint")
		case on && len(spec.GetCommand().GetArgv()) > 0:
			spec.Container.Args = spec.GetCommand().GetArgv()
			spec.Command.Argv = nil
		}
		return nil
	})
	s.one("pull", "when to pull the image: missing (the default), always or never",
		inImage(sets(parse.PullPolicy, func(t *pb.TaskSpec) *pb.PullPolicy { return &t.Container.PullPolicy })))
	s.one("network", "host (the default), or cni for an address of its own",
		inImage(sets(parse.Network, func(t *pb.TaskSpec) *pb.Network { return &t.Container.Network })))
	s.one("hostname", "host name, with --network cni", inImage(sets(parse.Verbatim, func(t *pb.TaskSpec) *string { return &t.Container.Hostname })))
	s.one("runtime-handler", "one of the daemon's OCI runtimes",
		inImage(sets(parse.Verbatim, func(t *pb.TaskSpec) *string { return &t.Container.RuntimeHandler })))
	s.many("volume,v", "NAME:PATH[:ro] of a named volume, which without --image is in the sandbox; or HOST_PATH:CONTAINER_PATH[:ro]",
		func(spec *pb.TaskSpec, value string) error { return parse.AddVolume(spec, value, ".") })
	s.many("publish,p", "[ADDRESS:]HOST_PORT:CONTAINER_PORT[/udp], with --network cni", inImage(func(spec *pb.TaskSpec, value string) error {
		port, err := parse.PortMapping(value)
		spec.Container.PortMappings = append(spec.Container.PortMappings, port)
		return err
	}))
}

// pullFirst gives a container the user's login to its registry, unless it has its own. It pulls the
// image before the launch, so that a user at a terminal sees the progress. Without a terminal it
// leaves the pull to the node.
func (a *app) pullFirst(ctx context.Context, container *pb.Container) error {
	if container == nil || container.GetPullPolicy() == pb.PullPolicy_PULL_POLICY_NEVER {
		return nil
	}
	if container.GetRegistryLogin() == nil {
		container.RegistryLogin = a.storedLogin(ctx, container.GetImage())
	}
	bars := newProgressBars()
	defer bars.close()
	if bars.screen == nil {
		return nil
	}
	_, err := a.client.Pull(ctx, &pb.PullImageRequest{
		Name: container.GetImage(), IfAbsent: container.GetPullPolicy() != pb.PullPolicy_PULL_POLICY_ALWAYS,
		Login: container.GetRegistryLogin(), FrameworkId: a.framework,
	}, bars.layer)
	return err
}
