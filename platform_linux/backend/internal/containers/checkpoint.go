//go:build linux

package containers

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tasklet/platform_linux/backend/internal/overlay"
	"tasklet/platform_linux/protocol/consoleapi"
	"tasklet/runtime"
)

// The parts of a checkpoint, under the names that checkpointctl, CRI-O and containerd know.
const (
	checkpointImages  = "checkpoint"
	checkpointSpec    = "spec.dump"
	checkpointChanges = "rootfs-diff.tar"
	checkpointLog     = "dump.log"
)

// checkpointConfig has the options for CRIU that crun and runc have no flags for.
const checkpointConfig = "criu.conf"

// checkpointDir holds the parts of a checkpoint that is under way. While it exists, the container may be paused.
func (m *Manager) checkpointDir(id runtime.ID) string {
	return filepath.Join(m.scratch(id), "checkpoint")
}

// Checkpoint has CRIU save a container's processes, and writes an archive of those and of its changed files.
func (m *Manager) Checkpoint(ctx context.Context, r Running, checkpoint runtime.Checkpoint) error {
	if _, err := exec.LookPath("criu"); err != nil {
		return runtime.Refuse("a checkpoint needs CRIU; install criu on the node")
	}
	if slices.Contains(r.Runtime, noCgroupsFlag) {
		return runtime.Refuse("crun cannot pause a container with the driver cgroupfs on cgroup v1; run the pod with the handler runc")
	}
	archive, err := openUnnamed(filepath.Dir(checkpoint.Path))
	if err != nil {
		return runtime.Refuse("cannot write the checkpoint: %w; give a path in a directory that exists", err)
	}
	defer archive.Close()
	dir := m.checkpointDir(r.ID)
	if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
		return runtime.Refuse("another checkpoint of the container is under way; try again when it has ended")
	} else if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	if err := m.dump(ctx, r, dir); err != nil {
		return err
	}
	spec, err := os.ReadFile(filepath.Join(r.Bundle, specFile))
	err = errors.Join(err, os.WriteFile(filepath.Join(dir, checkpointSpec), spec, 0o600))
	for name, text := range checkpoint.Files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	if err != nil {
		return err
	}
	writer := tar.NewWriter(archive)
	if err := errors.Join(writer.AddFS(os.DirFS(dir)), writer.Close(), archive.Sync()); err != nil {
		return err
	}
	return giveName(archive, checkpoint.Path)
}

// dump saves the processes and the files in one pause, so that they agree.
func (m *Manager) dump(ctx context.Context, r Running, dir string) error {
	config := filepath.Join(dir, checkpointConfig)
	if err := r.writeCRIUConfig(config); err != nil {
		return err
	}
	defer r.resume() // A pause that was cut short may have taken effect.
	if err := runtimeCommand(ctx, r.Container, "pause", string(r.ID)).run(); err != nil {
		return err
	}
	save := runtimeCommand(ctx, r.Container, "checkpoint", "--leave-running", "--file-locks", "--tcp-established",
		"--image-path", filepath.Join(dir, checkpointImages), "--work-path", dir, string(r.ID))
	save.Env = append(save.Env, "CRIU_CONFIG_FILE="+config)
	if err := save.run(); err != nil {
		return fmt.Errorf("%w; CRIU says %.300q", err, errorsOfCRIU(dir))
	}
	changes, err := os.Create(filepath.Join(dir, checkpointChanges))
	if err != nil {
		return err
	}
	return errors.Join(overlay.WriteChanges(changes, overlay.Upper(filepath.Join(m.scratch(r.ID), rootName))), changes.Close())
}

// writeCRIUConfig declares the container's streams as external files.
// They are FIFOs on the host, and CRIU otherwise refuses a file whose mount the container cannot see.
func (r Running) writeCRIUConfig(path string) error {
	var config []byte
	for _, stream := range []consoleapi.Stream{consoleapi.Stdin, consoleapi.Stdout, consoleapi.Stderr} {
		var fifo unix.Statx_t
		err := unix.Statx(unix.AT_FDCWD, stream.Path(r.Bundle), 0, unix.STATX_INO|unix.STATX_MNT_ID, &fifo)
		if errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return os.NewSyscallError("statx", err)
		}
		config = fmt.Appendf(config, "external file[%x:%x]\n", fifo.Mnt_id, fifo.Ino)
	}
	return os.WriteFile(path, config, 0o600)
}

// errorsOfCRIU is needed since the OCI runtime only names CRIU's log, which is removed with dir.
// The first error is often not the cause, because CRIU also logs the features that the kernel lacks.
func errorsOfCRIU(dir string) (causes []string) {
	const most = 5
	log, _ := os.ReadFile(filepath.Join(dir, checkpointLog))
	for line := range strings.Lines(string(log)) {
		if _, cause, found := strings.Cut(line, " Error "); found && len(causes) < most {
			causes = append(causes, strings.TrimSpace(cause))
		}
	}
	return causes
}

func (r Running) resume() {
	const timeout = time.Minute
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := runtimeCommand(ctx, r.Container, "resume", string(r.ID)).run(); err != nil {
		slog.Warn("cannot resume a container after its checkpoint", "unit", r.ID, "error", err)
	}
}

// EndOrphanedCheckpoint resumes a container in whose checkpoint an earlier daemon has died.
func (m *Manager) EndOrphanedCheckpoint(r Running) {
	if _, err := os.Lstat(m.checkpointDir(r.ID)); err == nil {
		r.resume()
		_ = os.RemoveAll(m.checkpointDir(r.ID)) // If this fails, it goes with the container.
	}
}

// openUnnamed makes a file in dir of which a crash leaves nothing. It has a container's memory, so only root may read it.
func openUnnamed(dir string) (*os.File, error) {
	return os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
}

func giveName(file *os.File, path string) error {
	err := unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(int(file.Fd())), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	if errors.Is(err, fs.ErrExist) {
		return runtime.Refuse("%.200q exists already; give a new path for the checkpoint", path)
	}
	return os.NewSyscallError("linkat", err)
}
