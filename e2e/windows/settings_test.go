//go:build windows

package windows

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	pb "tasklet/api/tasklet/v1"
)

func TestASettingIsHonouredOrRefusedByName(t *testing.T) {
	n := newNode(t).start()
	for name, edit := range map[string]func(*pb.TaskSpec){
		"ulimits":          func(s *pb.TaskSpec) { s.Rlimits = []*pb.Rlimit{{Name: "nofile"}} },
		"capabilities":     func(s *pb.TaskSpec) { s.DropCapabilities = []string{"ALL"} },
		"stop signals":     func(s *pb.TaskSpec) { s.StopSignal = "INT" },
		"OOM policy":       func(s *pb.TaskSpec) { s.OomPolicy = pb.OomPolicy_OOM_POLICY_CONTINUE },
		"read-only volume": func(s *pb.TaskSpec) { s.Volumes = []*pb.VolumeMount{{Name: "db", Path: "db", ReadOnly: true}} },
		"read-only root":   func(s *pb.TaskSpec) { s.Container = &pb.Container{Image: "any", ReadOnlyRoot: true} },
		"shm size":         func(s *pb.TaskSpec) { s.Container = &pb.Container{Image: "any", ShmBytes: 1 << 20} },
		"init":             func(s *pb.TaskSpec) { s.Container = &pb.Container{Image: "any", Init: true} },
		"privileged":       func(s *pb.TaskSpec) { s.Container = &pb.Container{Image: "any", Privileged: true} },
	} {
		spec := puppet(name)
		edit(spec)
		require.Contains(t, n.wait(n.launch("", spec)).GetMessage(), name)
	}

	spec := puppet("elsewhere", "write file")
	spec.WorkingDir = filepath.Join(n.dir, "elsewhere")
	require.NoError(t, os.Mkdir(spec.GetWorkingDir(), 0o755))
	require.Equal(t, pb.TaskState_TASK_FINISHED, n.wait(n.launch("", spec)).GetState())
	require.FileExists(t, filepath.Join(spec.GetWorkingDir(), "file"))
}
