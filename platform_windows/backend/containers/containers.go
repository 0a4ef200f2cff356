//go:build windows

package containers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/windows"

	"tasklet/platform_windows/kernel/account"
	"tasklet/platform_windows/kernel/files"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/protocol/shimapi"
	"tasklet/runtime"
	"tasklet/runtime/cni"
	"tasklet/runtime/images"
	"tasklet/runtime/wait"
)

// DefaultPauseImage has a variant for each version of Windows Server.
const DefaultPauseImage = "registry.k8s.io/pause:3.10.2"

// Manager makes and removes containers. Each has a directory, which is its bundle and has its writable layer.
type Manager struct {
	Service  Service
	Instance object.Instance
	Dir      string
	Images   *images.Store
	Network  cni.Network
	// Shims are the places to look for the shim, as names or paths.
	Shims      []string
	PauseImage string
}

func (m Manager) dir(id runtime.ID) string { return filepath.Join(m.Dir, string(id)) }

// scratch has the unit's name, for HCS tells layers apart by their directories' last names.
func (m Manager) scratch(id runtime.ID) string { return filepath.Join(m.dir(id), string(id)) }

func (m Manager) parents(s stack) (dirs []string) {
	for _, name := range s.Layers {
		dirs = append(dirs, filepath.Join(m.Images.LayersDir(), string(name)))
	}
	return dirs
}

// FindShim says what the host lacks, if it cannot run containers.
func (m Manager) FindShim() (string, error) {
	if err := m.Service.Check(); err != nil {
		return "", err
	}
	for _, place := range m.Shims {
		if path, err := exec.LookPath(place); err == nil {
			return path, nil
		}
	}
	return "", runtime.Refuse("containers need %s, which comes with containerd's release for Windows; put it at %s, or set oci-runtime", shimapi.ProgramName, m.Shims[0])
}

// Prepare makes a container's files, unless that is done.
func (m Manager) Prepare(ctx context.Context, id runtime.ID, launch runtime.Launch) error {
	_, err := m.prepare(ctx, id, launch)
	return err
}

func (m Manager) prepare(ctx context.Context, id runtime.ID, launch runtime.Launch) (stack, error) {
	shim, err := m.FindShim()
	if err != nil {
		return stack{}, err
	}
	if err := checkLaunch(launch); err != nil {
		return stack{}, err
	}
	if s, err := readStack(m.dir(id)); err == nil && s.Ready {
		return s, nil
	}
	launch.Enter(runtime.StageImage)
	c := *launch.Container
	if isSandbox(&c) {
		c.Image = m.PauseImage
		c.Pull = runtime.PullIfAbsent
	}
	image, release, err := m.Images.Obtain(ctx, c.Image, c.Pull, c.Credentials)
	if err != nil {
		return stack{}, err
	}
	defer release()
	s := stack{
		Version: stackVersion,
		Shim:    shimapi.Container{Program: shim, Namespace: string(m.Instance), ID: id, Bundle: m.dir(id), HyperV: c.Handler == hyperVHandler},
	}
	for _, layer := range slices.Backward(image.Layers) {
		s.Layers = append(s.Layers, layer.Name)
	}
	if s.Process, err = processOf(launch, image.Config); err != nil {
		return s, err
	}
	if err := m.removeScratch(id); err != nil {
		return s, err
	}
	if err := s.write(m.dir(id)); err != nil {
		return s, err
	}
	if err := m.Service.MakeScratch(m.scratch(id), m.parents(s), c.Windows.RootBytes); err != nil {
		return s, fmt.Errorf("cannot make a writable layer: %w", err)
	}
	if s.Volumes, err = m.makeVolumes(id, slices.Sorted(maps.Keys(image.Config.Volumes))); err != nil {
		return s, err
	}
	s.Ready = true
	return s, s.write(m.dir(id))
}

// makeVolumes gives each VOLUME of an image an empty directory.
func (m Manager) makeVolumes(id runtime.ID, targets []string) (volumes []runtime.Mount, _ error) {
	for i, target := range targets {
		source := filepath.Join(m.dir(id), "volumes", strconv.Itoa(i))
		if err := os.MkdirAll(source, 0o755); err != nil {
			return nil, err
		}
		if err := Share(source); err != nil {
			return nil, err
		}
		volumes = append(volumes, runtime.Mount{Source: source, Target: target})
	}
	return volumes, nil
}

// Share lets a container's users into a directory of ours. The host does not know those users, so Microsoft advises
// this group. The directory's parents stay closed, so the host's own users cannot find it by looking.
func Share(dir string) error {
	users, err := windows.CreateWellKnownSid(windows.WinAuthenticatedUserSid)
	if err != nil {
		return err
	}
	return account.Grant(dir, users)
}

// Plan opens the network of a container that has no pod, and returns its supervisor's input and its addresses.
func (m Manager) Plan(ctx context.Context, id runtime.ID, launch runtime.Launch) (config shimapi.SupervisorConfig, addresses []string, err error) {
	s, err := m.prepare(ctx, id, launch)
	if err != nil {
		return config, nil, err
	}
	c := launch.Container
	if c.Pod == "" {
		launch.Enter(runtime.StageNetwork)
		own := c.OwnPod
		if launch.Group != nil {
			own = launch.Group.Pod
		}
		if addresses, err = m.OpenNetwork(ctx, id, own); err != nil {
			return config, nil, err
		}
	}
	n, err := m.readNetwork(cmp.Or(c.Pod, id))
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // A pod of the first release has none.
		return config, nil, err
	}
	launch.Enter(runtime.StageWorkload)
	config = shimapi.SupervisorConfig{
		Instance: m.Instance, Container: s.Shim, Scratch: m.scratch(id), Parents: m.parents(s),
		Console: *cmp.Or(launch.Console, &runtime.Console{Sandbox: launch.Sandbox}),
	}
	if isSandbox(c) {
		config.SandboxOf = c.Pod
	}
	if config.Spec, err = newSpec(id, launch, s, n.Namespace); err != nil {
		return config, nil, err
	}
	s.Resources = config.Spec.Windows.Resources
	return config, addresses, s.write(m.dir(id))
}

// Remove removes whatever there is of a container or a pod, once its supervisor has gone.
func (m Manager) Remove(ctx context.Context, id runtime.ID) error {
	if _, err := os.Stat(m.dir(id)); !errors.Is(err, fs.ErrNotExist) && m.Service.Check() == nil {
		defer m.Images.Collect()
		if s, _ := readStack(m.dir(id)); s.Ready {
			m.cleanUp(ctx, s.Shim)
		}
		if err := m.removeScratch(id); err != nil {
			return err
		}
	}
	if err := m.closeNetwork(ctx, id); err != nil {
		return err
	}
	return removeBundle(ctx, m.dir(id))
}

// removeBundle tries for a while, since the directory was a shim's working directory and stays locked a moment after the shim's end.
func removeBundle(ctx context.Context, dir string) error {
	for began := time.Now(); ; {
		err := os.RemoveAll(dir)
		if !errors.Is(err, windows.ERROR_SHARING_VIOLATION) || time.Since(began) > 5*time.Second || !wait.Sleep(ctx, 20*time.Millisecond) {
			return err
		}
	}
}

// cleanUp has a pod's shim forget a container whose supervisor was killed. Neither step may keep a container from being removed.
func (m Manager) cleanUp(ctx context.Context, container shimapi.Container) {
	ctx, cancel := context.WithTimeout(ctx, shimTimeout)
	defer cancel()
	if shim, err := container.Dial(ctx); err == nil {
		_ = shim.Delete(ctx, shimapi.Main)
		shim.Close()
	}
	if err := container.CleanUp(ctx); err != nil {
		slog.Warn("the shim could not clean up after a container", "unit", container.ID, "error", err)
	}
}

func (m Manager) removeScratch(id runtime.ID) error {
	if _, err := os.Stat(m.scratch(id)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// Unmounting fails for what is not mounted, so it matters only if the rest fails.
	unmountErr := m.Service.UnmountScratch(m.scratch(id))
	if err := m.Service.DestroyLayer(m.scratch(id)); err != nil {
		return errors.Join(unmountErr, err)
	}
	return nil
}

// Footprint is the size of the writable layer's disk file.
func (m Manager) Footprint(ctx context.Context, id runtime.ID) (runtime.DiskUsage, error) {
	return files.Disk.Usage(ctx, m.scratch(id))
}
