package fake_test

import (
	"testing"

	"tasklet/runtime"
	"tasklet/runtime/conformance"
	"tasklet/runtime/fake"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Subject {
		host, dir := fake.NewHost(), t.TempDir()
		t.Cleanup(host.Reboot)
		return conformance.Subject{
			Open:  func() runtime.Runtime { return host.Open() },
			Dir:   dir,
			Alive: host.Alive,
			// The host does the keeper's work itself, so there is none to kill.
			KillKeeper:           func() {},
			RecordsOutliveKeeper: true,
			StatusOutlivesKeeper: true,
		}
	})
}
