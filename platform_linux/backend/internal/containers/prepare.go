//go:build linux

package containers

import (
	"cmp"
	"context"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/signal"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/oci"
	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/platform_linux/backend/internal/pod"
	"tasklet/platform_linux/protocol/launchapi"
	"tasklet/runtime"
	"tasklet/runtime/crashpoint"
	"tasklet/runtime/images"
)

const (
	rootName     = "rootfs"
	pidNamespace = "pidns"
	preparedFile = "prepared.json"
	specFile     = "config.json"
)

// Bundle is a container that is ready to start. It is the last file that
// Prepare writes, so a start needs neither the image nor the work again.
type Bundle struct {
	Version int `json:"version"`
	runtime.Prepared
	Program    string      `json:"program"`
	SignalCode int         `json:"signalCode"`
	Addresses  []string    `json:"addresses,omitempty"`
	Spec       *specs.Spec `json:"spec"`
}

const bundleVersion = 1

// Prepare mounts a container's files and works out its spec, unless that is
// done. Remove undoes it, however far it came.
func (m *Manager) Prepare(ctx context.Context, id runtime.ID, workload string, launch runtime.Launch) (Bundle, error) {
	if bundle, ok := m.readPrepared(id); ok {
		return bundle, nil
	}
	bundle, err := m.prepare(ctx, id, workload, launch)
	if err != nil {
		return bundle, err
	}
	return bundle, m.writePrepared(id, bundle)
}

func (m *Manager) readPrepared(id runtime.ID) (bundle Bundle, whole bool) {
	text, err := os.ReadFile(filepath.Join(m.Bundle(id), preparedFile))
	if err != nil || json.Unmarshal(text, &bundle) != nil {
		return bundle, false
	}
	return bundle, bundle.Version == bundleVersion
}

func (m *Manager) writePrepared(id runtime.ID, bundle Bundle) error {
	defer crashpoint.Around(crashpoint.WriteFile, preparedFile)()
	text, err := json.Marshal(bundle)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(m.Bundle(id), preparedFile), text, 0o600)
}

func (m *Manager) prepare(ctx context.Context, id runtime.ID, workload string, launch runtime.Launch) (bundle Bundle, err error) {
	c := *launch.Container
	host := oci.ThisHost()
	if bundle.Program, err = m.Runtimes.Find(c.Handler); err != nil {
		return bundle, err
	}
	if _, err := oci.Resources(launch.Limits, host); err != nil {
		return bundle, err
	}
	if err := os.MkdirAll(m.Bundle(id), 0o700); err != nil {
		return bundle, err
	}
	if err := os.Symlink(workload, filepath.Join(m.Bundle(id), workloadLink)); err != nil && !errors.Is(err, fs.ErrExist) {
		return bundle, err
	}
	if c.Image == "" || c.Init {
		if err := checkStatic(m.KeeperProgram); err != nil {
			return bundle, err
		}
	}
	if c.Init {
		c.Mounts = append(slices.Clip(c.Mounts), runtime.Mount{Source: m.KeeperProgram, Target: launchapi.ContainerInitPath, ReadOnly: true})
	}
	if c.Image == "" {
		launch, c = m.asInit(launch, c)
	}
	launch.Container = &c
	in := oci.Input{Host: host, Program: bundle.Program, Launch: launch, Root: filepath.Join(m.Bundle(id), rootName)}
	if in.Labels, err = seLinuxLabels(c.Security.SELinux); err != nil {
		return bundle, err
	}
	launch.Enter(runtime.StageImage)
	image, err := m.mountImage(ctx, id, c.Image, in, rootName)
	in.Image = image.Config
	if err != nil {
		return bundle, err
	}
	if group := launch.Group; group != nil {
		launch.Enter(runtime.StageNetwork)
		c.Pod = group.ID
		c.Namespaces = group.Pod.Namespaces
		bundle.Addresses, err = m.OpenShared(ctx, *group)
	} else if c.Pod == "" {
		launch.Enter(runtime.StageNetwork)
		c.Pod = id
		c.Namespaces = c.OwnPod.Namespaces
		bundle.Addresses, err = m.Pod(id).Open(ctx, c.OwnPod)
	}
	if err != nil {
		return bundle, err
	}
	if err := m.gather(ctx, id, &in); err != nil {
		return bundle, err
	}
	stop, err := signal.ParseSignal(stopSignalOf(c.StopSignal, image.Config.StopSignal))
	if err != nil {
		return bundle, runtime.Refuse("the stop signal: %w", err)
	}
	bundle.Version = bundleVersion
	bundle.SignalCode = int(stop)
	bundle.Prepared = runtime.Prepared{UID: in.User.UID, GID: in.User.GID, Groups: in.User.AdditionalGids, StopSignal: cmp.Or(c.StopSignal, SignalName(stop))}
	if bundle.Spec, err = oci.Spec(in); err != nil {
		return bundle, err
	}
	return bundle, m.injectCDI(bundle.Spec, c.CDIDevices)
}

// SignalName is empty for a number that is no signal.
func SignalName(code unix.Signal) string {
	if name := unix.SignalName(code); name != "" {
		return name
	}
	for name, known := range signal.SignalMap {
		if known == code {
			return "SIG" + name
		}
	}
	return ""
}

// checkStatic spares the user a bare "no such file" from the init's empty root.
func checkStatic(program string) error {
	file, err := elf.Open(program)
	if err != nil {
		return err
	}
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return runtime.Refuse("an init, or a shared PID namespace, needs a static %s; build it with `make build`, or with CGO_ENABLED=0", program)
	}
	return nil
}

// asInit gives a container without an image its program and no rights: all that
// share its PID namespace can see its files, and some may trace it.
func (m *Manager) asInit(launch runtime.Launch, c runtime.Container) (runtime.Launch, runtime.Container) {
	launch.Argv = []string{launchapi.PodInitPath}
	launch.User = "65535:65535"
	if users := c.Namespaces.Users; !users.IsZero() {
		launch.User = fmt.Sprintf("%d:%d", users.UIDs.Count-1, users.GIDs.Count-1)
	}
	launch.Env = []string{"GOMAXPROCS=1"}
	c.Mounts = []runtime.Mount{{Source: m.KeeperProgram, Target: launchapi.PodInitPath, ReadOnly: true}}
	c.Security = runtime.Security{ReadOnlyRoot: true, NoNewPrivileges: true, UsualMasks: true, DropCapabilities: []string{"ALL"}}
	c.Security.Seccomp = runtime.Profile{Kind: runtime.DefaultProfile}
	return launch, c
}

// mountImage mounts an image in the bundle: writable as rootName, else read-only.
func (m *Manager) mountImage(ctx context.Context, id runtime.ID, ref string, in oci.Input, name string) (image images.Image, err error) {
	c := in.Launch.Container
	if ref != "" {
		var release func()
		if image, release, err = m.Images.Obtain(ctx, ref, c.Pull, c.Credentials); err != nil {
			return image, err
		}
		defer release()
	}
	stack := overlay.Stack{LayersDir: m.Images.LayersDir(), Layers: image.Layers, Scratch: filepath.Join(m.scratch(id), name), ReadOnly: name != rootName}
	stack.SELinuxLabel = in.Labels.File
	if stack.Users = c.Namespaces.Users; !stack.Users.IsZero() {
		stack.UserNamespace = m.Pod(c.Pod).Pin(pod.User)
	}
	return image, stack.Mount(filepath.Join(m.Bundle(id), name))
}

var namespaceTypes = map[pod.Namespace]specs.LinuxNamespaceType{
	pod.Network: specs.NetworkNamespace, pod.IPC: specs.IPCNamespace, pod.UTS: specs.UTSNamespace, pod.User: specs.UserNamespace,
}

// gather looks up all that the spec needs of the host, the pod and the image's files.
func (m *Manager) gather(ctx context.Context, id runtime.ID, in *oci.Input) (err error) {
	c := in.Launch.Container
	shared := m.Pod(c.Pod)
	for _, namespace := range pod.Own(c.Namespaces) {
		in.Join = append(in.Join, specs.LinuxNamespace{Type: namespaceTypes[namespace], Path: shared.Pin(namespace)})
	}
	if c.PIDsOf != "" {
		in.Join = append(in.Join, specs.LinuxNamespace{Type: specs.PIDNamespace, Path: filepath.Join(m.Bundle(id), pidNamespace)})
	}
	var home string
	if in.User, home, err = account(ctx, in.Root, userOf(in.Launch, in.Image.User), c.Security); err != nil {
		return err
	}
	hostname, _ := os.ReadFile(filepath.Join(shared.Dir, "hostname"))
	in.Env = []string{"PATH=" + launchapi.DefaultPath, "HOSTNAME=" + strings.TrimSpace(string(hostname)), "HOME=" + home}
	if in.Launch.Console != nil && in.Launch.Console.Terminal {
		in.Env = append(in.Env, "TERM=xterm")
	}
	if err := clearMountPoints(in.Root); err != nil {
		return err
	}
	if in.Mounts, err = m.mounts(ctx, id, *in); err != nil {
		return err
	}
	makeLinkTargets(in.Root, in.Mounts)
	if in.ImageVolumes, err = m.imageVolumes(id, *in); err != nil {
		return err
	}
	if err := m.relabel(id, *in); err != nil {
		return err
	}
	if !c.Namespaces.Users.IsZero() {
		if err := m.prepareForUsers(id, in); err != nil {
			return err
		}
	}
	if in.Devices, err = findDevices(*c); err != nil {
		return err
	}
	in.Seccomp, in.AppArmor, err = profiles(c.Security, in.Host)
	return err
}
