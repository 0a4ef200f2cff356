//go:build linux

package cnihost

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tasklet/runtime"
	"tasklet/runtime/cni"
)

// recorder logs each call. It is not ready while the file "down" exists, and its ADD prints the file "result".
const recorder = `#!/bin/sh
cd "${0%/*}"
echo "${0##*/} $CNI_COMMAND $(grep -o '"cni.dev/valid-attachments":[^]]*]')" >>calls
case $CNI_COMMAND in
STATUS) [ ! -e down ] || { echo '{"code": 50, "msg": "the agent is down"}'; exit 1; } ;;
ADD) cat result ;;
esac
`

type bed struct {
	cni.Network
	t   *testing.T
	dir string
}

func newBed(t *testing.T) bed {
	b := bed{t: t, dir: t.TempDir()}
	b.Network = cni.Network{Host: Host{}, ConfDir: b.dir, BinDirs: []string{b.dir}, Collector: &cni.Collector{}}
	b.write("first", recorder)
	b.write("second", recorder)
	b.write("result", `{"cniVersion": "1.1.0", "ips": [{"address": "10.0.0.2/24"}]}`)
	b.write("net.conflist", `{"cniVersion": "1.1.0", "name": "net", "plugins": [{"type": "first"}, {"type": "second"}]}`)
	return b
}

func (b bed) write(name, text string) {
	require.NoError(b.t, os.WriteFile(b.dir+"/"+name, []byte(text), 0o755))
}

// calls returns those since it was last called.
func (b bed) calls() string {
	text, _ := os.ReadFile(b.dir + "/calls")
	b.write("calls", "")
	return strings.Join(strings.Fields(string(text)), " ")
}

func (b bed) attachment(id runtime.ID) cni.Attachment {
	return cni.Attachment{ID: id, Namespace: "/ns", Dir: b.dir + "/networks/" + string(id)}
}

func (b bed) attach(id runtime.ID, pod runtime.Pod) error {
	_, err := b.Attach(b.t.Context(), b.attachment(id), pod)
	return err
}

var kubernetesPod = runtime.Pod{Kubernetes: [][2]string{{"K8S_POD_NAME", "web"}}}

func TestThePluginsSayWhetherTheNetworkIsReady(t *testing.T) {
	b := newBed(t)
	require.NoError(t, b.Status())
	b.write("down", "")
	require.ErrorContains(t, b.Status(), "the agent is down")
}

func TestTheFirstPodOfKubernetesHasGarbageCollected(t *testing.T) {
	b := newBed(t)
	require.NoError(t, b.attach("task", runtime.Pod{}))
	require.Equal(t, "first ADD second ADD", b.calls())
	require.NoError(t, b.attach("a", kubernetesPod))
	const gc = `GC "cni.dev/valid-attachments":[{"containerID":"a","ifname":"eth0"},{"containerID":"task","ifname":"eth0"}]`
	require.Equal(t, "first "+gc+" second "+gc+" first ADD second ADD", b.calls())
	require.NoError(t, b.attach("b", kubernetesPod))
	require.Equal(t, "first ADD second ADD", b.calls())
}

func TestAPodNeedsAnAddress(t *testing.T) {
	b := newBed(t)
	b.write("result", `{"cniVersion": "1.1.0"}`)
	require.ErrorContains(t, b.attach("a", kubernetesPod), "no address")
}

func TestAnUninstalledPluginBlocksNoPod(t *testing.T) {
	b := newBed(t)
	require.NoError(t, b.attach("a", kubernetesPod))
	require.NoError(t, os.Remove(b.dir+"/second"))
	b.calls()
	require.NoError(t, b.Detach(t.Context(), b.attachment("a")))
	require.Equal(t, "first DEL", b.calls())

	b.write("second", recorder)
	require.NoError(t, b.attach("b", kubernetesPod))
	require.Contains(t, b.calls(), "second GC")
}
