package parse

import (
	"fmt"
	"strings"

	pb "tasklet/api/tasklet/v1"
)

// RestartPolicy reads Docker's notation. It is nil for no restarts. Docker's
// unless-stopped is taken for always, since here a kill is final in any case.
func RestartPolicy(text string) (*pb.RestartPolicy, error) {
	mode, retries, hasRetries := strings.Cut(strings.ToLower(text), ":")
	mode = strings.NewReplacer("-", "", "_", "").Replace(strings.TrimSpace(mode))
	switch {
	case mode == "onfailure" && hasRetries:
		count, err := Count(retries)
		return &pb.RestartPolicy{Mode: pb.RestartMode_RESTART_MODE_ON_FAILURE, MaxRetries: count}, err
	case hasRetries:
	case mode == "onfailure":
		return &pb.RestartPolicy{Mode: pb.RestartMode_RESTART_MODE_ON_FAILURE}, nil
	case mode == "always", mode == "unlessstopped":
		return &pb.RestartPolicy{Mode: pb.RestartMode_RESTART_MODE_ALWAYS}, nil
	case mode == "no", mode == "never", mode == "false": // A YAML tool may have rewritten no as false.
		return nil, nil
	}
	return nil, fmt.Errorf("use no, on-failure, on-failure:N or always, not %.80q", text)
}

// RestartPolicyText is what RestartPolicy reads. It is empty for no restarts.
func RestartPolicyText(policy *pb.RestartPolicy) string {
	switch {
	case policy.GetMode() == pb.RestartMode_RESTART_MODE_ALWAYS:
		return "always"
	case policy.GetMode() != pb.RestartMode_RESTART_MODE_ON_FAILURE:
		return ""
	case policy.GetMaxRetries() > 0:
		return fmt.Sprint("on-failure:", policy.GetMaxRetries())
	default:
		return "on-failure"
	}
}
