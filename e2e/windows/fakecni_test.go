//go:build windows

package windows

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// installCNI gives the instance a network whose plugin is the test program.
func (in instance) installCNI(t *testing.T) {
	root, _ := json.Marshal(in.fakeHCS().root)
	require.NoError(t, writeFile(in.dir+`\cni\standin.exe`, []byte(contents(self))))
	require.NoError(t, writeFile(in.dir+`\cni\10.conflist`, fmt.Appendf(nil,
		`{"cniVersion": "1.0.0", "name": "test", "plugins": [{"type": "standin", "root": %s, "capabilities": {"portMappings": true, "dns": true}}]}`, root)))
}

// cniPlugin leases addresses of the loopback network, so that a test can listen in a pod's place.
// Its ADD waits while the file "hold" exists, and leaves its input in the namespace's endpoint.
func cniPlugin() error {
	input, err := io.ReadAll(os.Stdin)
	var config struct{ Root string }
	if err != nil || json.Unmarshal(input, &config) != nil {
		return fmt.Errorf("bad input %q: %w", input, err)
	}
	hcs := fakeHCS{config.Root}
	id := os.Getenv("CNI_CONTAINERID")
	namespace := hcs.path("namespaces", os.Getenv("CNI_NETNS"))
	if os.Getenv("CNI_COMMAND") == "DEL" {
		for _, address := range hcs.names("leases") {
			if contents(hcs.path("leases", address)) == id {
				_ = os.Remove(hcs.path("leases", address))
			}
		}
		return os.RemoveAll(namespace + `\endpoint`)
	}
	for ; exists(hcs.path("hold")); time.Sleep(20 * time.Millisecond) {
		_ = writeFile(hcs.path("holding"), nil)
	}
	if err := os.WriteFile(namespace+`\endpoint`, input, 0o600); err != nil {
		return err
	}
	_ = os.MkdirAll(hcs.path("leases"), 0o700)
	for host := 2; ; host++ {
		address := fmt.Sprint("127.0.0.", host)
		if lease, err := os.OpenFile(hcs.path("leases", address), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			_, _ = lease.WriteString(id)
			fmt.Printf(`{"cniVersion": "1.0.0", "ips": [{"address": "%s/8"}]}`, address)
			return lease.Close()
		}
	}
}
