package parse

import (
	"fmt"

	pb "tasklet/api/tasklet/v1"
	"tasklet/server/dockeropts"
	"tasklet/server/resources"
)

// OOMPolicies has systemd's words for the API's values.
var OOMPolicies = map[string]pb.OomPolicy{"kill": pb.OomPolicy_OOM_POLICY_KILL, "continue": pb.OomPolicy_OOM_POLICY_CONTINUE}

// OOMPolicy reads one of OOMPolicies.
func OOMPolicy(text string) (pb.OomPolicy, error) {
	return choice(text, "kill or continue", OOMPolicies)
}

// SizeWithUnit is for a setting whose bare number is bytes to Docker, where our other sizes are MiB.
// A number of at least 1 MiB can only be meant as bytes.
func SizeWithUnit(text string) (uint64, error) {
	if number, err := resources.ParseNumber(text); err == nil && number < 1<<20 {
		return 0, fmt.Errorf("%.80q could be bytes or MiB; give a unit, as in 256m", text)
	}
	return dockeropts.ParseSize(text)
}

// WorkingDirOf is the field for a spec's working folder, which depends on whether it has an image.
func WorkingDirOf(spec *pb.TaskSpec) *string {
	if spec.GetContainer() != nil {
		return &spec.Container.WorkingDir
	}
	return &spec.WorkingDir
}
