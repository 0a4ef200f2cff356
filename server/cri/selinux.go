package cri

import (
	"cmp"
	"fmt"
	"math/rand/v2"

	pb "k8s.io/cri-api/pkg/apis/runtime/v1"

	"tasklet/runtime"
)

// categories is how many of them SELinux policies have. Each pod gets a pair.
const categories = 1024

// reserveLevel picks an SELinux level that no other pod has, or none on a host without SELinux.
// Call release once the pod is in the cache or has failed. From then on its record holds the level.
func (s *Service) reserveLevel() (level string, release func()) {
	if !s.rt.Info().SELinux {
		return "", func() {}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := map[string]bool{}
	for _, p := range s.pods {
		taken[p.SELinuxLevel] = true
		taken[p.seLinuxOptions().GetLevel()] = true
	}
	for level == "" || taken[level] || s.newLevels[level] {
		if low, high := rand.IntN(categories), rand.IntN(categories); low < high {
			level = fmt.Sprintf("s0:c%d,c%d", low, high)
		}
	}
	s.newLevels[level] = true
	return level, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.newLevels, level)
	}
}

func (p *podSpec) seLinuxOptions() *pb.SELinuxOption {
	return p.Config.Message.GetLinux().GetSecurityContext().GetSelinuxOptions()
}

// labelOf settles a container's label. It is zero for one that is to have none.
// On a host without SELinux a label means nothing, and charts set one for all hosts.
func (s *Service) labelOf(p *podSpec, security *pb.LinuxContainerSecurityContext) runtime.SELinuxLabel {
	own, pods := security.GetSelinuxOptions(), p.seLinuxOptions()
	label := runtime.SELinuxLabel{
		User:  cmp.Or(own.GetUser(), pods.GetUser()),
		Role:  cmp.Or(own.GetRole(), pods.GetRole()),
		Type:  cmp.Or(own.GetType(), pods.GetType()),
		Level: cmp.Or(own.GetLevel(), pods.GetLevel()),
	}
	if !s.rt.Info().SELinux || security.GetPrivileged() || label.IsZero() && !s.config.LabelAllPods {
		return runtime.SELinuxLabel{}
	}
	// The pods of the first release have no level. They keep running as they did, and their labelled containers share s0.
	label.Level = cmp.Or(label.Level, p.SELinuxLevel, "s0")
	return label
}
