//go:build linux

package cnihost

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/runtime/cni"
)

// newSpy returns the folder of a plugin that logs its call.
func newSpy(t *testing.T) string {
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(bin+"/spy", []byte("#!/bin/sh\n{ echo $CNI_COMMAND $CNI_CONTAINERID $CNI_ARGS; cat; } >$0.log\n"), 0o755))
	return bin
}

func TestVersion1IsUndoneAsItWasMade(t *testing.T) {
	bin, dir := newSpy(t), t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/network.json", []byte(`{"version":1,
		"network":{"cniVersion":"1.0.0","name":"old","plugins":[{"type":"spy","capabilities":{"portMappings":true}}]},
		"args":[["K8S_POD_NAME","web"]],"capabilities":{"portMappings":[{"hostPort":8,"containerPort":9,"protocol":"tcp"}]}}`), 0o600))
	require.NoError(t, cni.Network{Host: Host{}, BinDirs: []string{bin}, Collector: &cni.Collector{}}.Detach(t.Context(), cni.Attachment{ID: "unit", Dir: dir}))
	log, err := os.ReadFile(bin + "/spy.log")
	require.NoError(t, err)
	require.Regexp(t, `^DEL unit K8S_POD_NAME=web\n.*"name":"old".*"hostPort":8`, string(log))
	require.NoDirExists(t, dir)
}

// A lease outlives a reboot, and the namespace does not.
func TestALostIntentIsUndoneWithTodaysNetwork(t *testing.T) {
	bin, dir := newSpy(t), t.TempDir()
	require.NoError(t, os.WriteFile(bin+"/net.conflist", []byte(`{"cniVersion":"1.0.0","name":"today","plugins":[{"type":"spy"}]}`), 0o600))
	detach := func() error {
		return cni.Network{Host: Host{}, ConfDir: bin, BinDirs: []string{bin}, Collector: &cni.Collector{}}.Detach(t.Context(), cni.Attachment{ID: "unit", Dir: dir})
	}

	var usual unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: usual.Max}))
	err := detach()
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))
	require.ErrorIs(t, err, unix.EMFILE, "a lack of descriptors is not a lack of a network")

	require.NoError(t, detach())
	log, err := os.ReadFile(bin + "/spy.log")
	require.NoError(t, err)
	require.Regexp(t, `^DEL unit .*\n.*"name":"today"`, string(log))

	require.NoError(t, os.Remove(bin+"/spy.log"))
	require.NoError(t, detach())
	require.NoFileExists(t, bin+"/spy.log", "nothing is left to undo")
}
