//go:build linux

package chaos

import (
	"fmt"

	"google.golang.org/grpc/codes"

	pb "tasklet/api/tasklet/v1"
	"tasklet/e2e/chaos/checker"
)

func volumeScenario(w *world, d dice) int {
	return w.useVolume(oneOf(d, standing...), oneOf(d, false, false, true))
}

// useVolume has a second user read what the first left in a named volume, and then removes it.
// With image, the writer runs in a container.
func (w *world) useVolume(f framework, image bool) (launched int) {
	const code, lost = 5, 101
	name := w.newName("volume")
	newUser := func(first string, image bool) *task {
		t := w.newTask(f, script{Plan: checker.Plan{Fate: checker.Exits, Code: code, Image: image}, first: first})
		t.extras.Volumes = []*pb.VolumeMount{{Name: name, Path: "data"}}
		return t
	}
	defer func() {
		_, _ = insist(w.t.Context(), w, name, pb.NewVolumeServiceClient(w.Conn).RemoveVolume, &pb.RemoveVolumeRequest{Name: name}, codes.NotFound)
	}()

	// The disk may be full for a moment.
	writer := newUser(fmt.Sprintf("umask 077; until echo %s >data/file; do sleep 0.05; done", name), image)
	if !writer.launch(false) {
		return 0
	}
	writer.finish()
	if writer.view.GetStatus().GetExitCode() != code {
		return 1
	}
	// The checker knows what code the reader was to exit with.
	reader := newUser(fmt.Sprintf("test -O data/file && grep -qx %s data/file || exit %d", name, lost), false)
	if !reader.launch(false) {
		return 1
	}
	reader.finish()
	return 2
}
