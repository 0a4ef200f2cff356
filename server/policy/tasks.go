package policy

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime/fetcher"
	"tasklet/server/model"
	"tasklet/server/resources"
)

// defaultUsers has no group and no service's account, either of which would be power over neighbours.
var defaultUsers = []string{"nobody"}

// Confine refuses a launch that asks for more than the caller is given. A task
// by itself is a group of one. total is the node's resources.
//
// Only the node knows what its users and paths really are. So Confine also marks
// each task as unprivileged, unless the caller may be root, and the node does the rest.
// And it makes the caller the owner of each named volume.
func (g Grant) Confine(group *pb.TaskGroup, frameworkUser string, total resources.List) error {
	if err := g.setVolumeOwners(group); err != nil || g.Unlimited {
		return err
	}
	if err := g.checkPorts(group.GetPortMappings(), total); err != nil {
		return err
	}
	for _, spec := range group.GetTasks() {
		if spec == nil {
			return status.Error(codes.InvalidArgument, "the launch has no spec")
		}
		var err error
		if spec.GetContainer() == nil {
			err = g.CheckUser(cmp.Or(spec.GetCommand().GetUser(), frameworkUser))
		} else {
			// Any user will do here, since the image can name any too.
			err = g.checkContainer(spec.GetContainer(), total)
		}
		if err = cmp.Or(err, g.checkURIs(spec), g.checkPowers(spec)); err != nil {
			return err
		}
		if !g.AllowsRoot() {
			spec.Unprivileged = true
		}
	}
	return nil
}

func (e Entry) users() []string {
	if e.Users == nil {
		return defaultUsers
	}
	return *e.Users
}

// AllowsRoot reports whether the caller may be root on the host.
func (g Grant) AllowsRoot() bool { return g.Unlimited || slices.ContainsFunc(g.users(), isRoot) }

// isRoot knows the plain spellings of USER[:GROUP].
func isRoot(user string) bool {
	name, _, _ := strings.Cut(user, ":")
	id, err := strconv.Atoi(name)
	return name == "root" || err == nil && id == 0
}

// CheckUser is for a process on the host. With no user named, the node gives it one of its own.
func (g Grant) CheckUser(user string) error {
	if user == "" || slices.Contains(g.users(), user) || isRoot(user) && g.AllowsRoot() {
		return nil
	}
	return g.deny(fmt.Sprintf("run as %.80q on the host", user),
		fmt.Sprintf("name no user or one of %q, use an image, or add it to users", g.users()))
}

func (g Grant) checkContainer(container *pb.Container, total resources.List) error {
	if handler := container.GetRuntimeHandler(); handler != "" && !slices.Contains(g.RuntimeHandlers, handler) {
		return g.deny(fmt.Sprintf("use the runtime handler %.80q", handler), "leave it out, or add it to runtime-handlers")
	}
	for _, volume := range container.GetVolumes() {
		switch path := volume.GetHostPath(); {
		case path == "": // It is in the task's own sandbox.
		case !g.mayRead(path) && volume.GetReadOnly():
			return g.deny(fmt.Sprintf("mount %.200q", path), "add it to read-only-paths")
		case !covers(g.WritablePaths, path) && !volume.GetReadOnly():
			return g.deny(fmt.Sprintf("mount %.200q for writing", path), "add it to writable-paths")
		case !covers(g.WritablePaths, path):
			volume.Create = false // To make it would be to write there.
		}
	}
	return g.checkPorts(container.GetPortMappings(), total)
}

// checkURIs quotes none, since a URI may have a password or a signature.
func (g Grant) checkURIs(spec *pb.TaskSpec) error {
	uris := model.URIs(spec)
	if err := fetcher.Check(uris); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	for i, uri := range uris {
		if path := uri.Local(); path != "" && !g.mayRead(path) {
			return g.deny(fmt.Sprintf("fetch URI %d, which is a file of the node", i+1), "serve it over HTTP, or add it to read-only-paths")
		}
	}
	return nil
}

// checkPorts keeps to those that the node sets aside for tasks. A mapping of
// another, such as 22, would take the traffic of the host's own service.
func (g Grant) checkPorts(mappings []*pb.PortMapping, total resources.List) error {
	ports := total.Get(resources.Ports)
	for _, mapping := range mappings {
		port := uint64(mapping.GetHostPort())
		hasPort := func(r resources.Range) bool { return r.Begin <= port && port <= r.End }
		if !g.AllowsRoot() && !slices.ContainsFunc(ports.Ranges, hasPort) {
			return g.deny(fmt.Sprintf("publish the port %d", port), fmt.Sprintf("choose one of the node's ports %.200s, or add root to users", ports.Value()))
		}
	}
	return nil
}

func (g Grant) mayRead(path string) bool {
	return covers(g.ReadOnlyPaths, path) || covers(g.WritablePaths, path)
}

// covers compares whole components, after cleaning. The node follows no
// symbolic link for an unprivileged task, so the path means what it says.
func covers(granted []string, path string) bool {
	return slices.ContainsFunc(granted, func(top string) bool {
		rest, err := filepath.Rel(top, path)
		return err == nil && filepath.IsLocal(rest)
	})
}
