//go:build linux

package cnihost

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tasklet/runtime/cni"
)

// host-local makes a lease's file and then writes its owner. Killed between the two, it never frees the address.
func TestAPluginMayFinishWhenItsCallerLeaves(t *testing.T) {
	plugin := filepath.Join(t.TempDir(), "plugin")
	require.NoError(t, os.WriteFile(plugin, []byte("#!/bin/sh\nread _ <$0.gate; echo leased"), 0o700))
	require.NoError(t, unix.Mkfifo(plugin+".gate", 0o600))
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	go func() {
		if gate, err := os.OpenFile(plugin+".gate", os.O_WRONLY, 0); err == nil {
			leave()
			time.Sleep(1500 * time.Millisecond) // as on a busy node
			_ = gate.Close()
		}
	}()
	output, err := (&cni.Plugins{Host: Host{}}).ExecPlugin(ctx, plugin, nil, nil)
	require.NoError(t, err)
	require.Equal(t, "leased\n", string(output))
	_, err = (&cni.Plugins{Host: Host{}}).ExecPlugin(ctx, plugin, nil, nil)
	require.ErrorIs(t, err, context.Canceled, "no other is begun")
}

func TestAPluginsOutputIsBounded(t *testing.T) {
	plugin := filepath.Join(t.TempDir(), "plugin")
	require.NoError(t, os.WriteFile(plugin, []byte("#!/bin/sh\nhead -c 1000000 /dev/zero >&$STREAM"), 0o700))
	_, err := (&cni.Plugins{Host: Host{}}).ExecPlugin(t.Context(), plugin, nil, []string{"STREAM=1"})
	require.ErrorContains(t, err, "more than the limit of 256 KiB")
	_, err = (&cni.Plugins{Host: Host{}}).ExecPlugin(t.Context(), plugin, nil, []string{"STREAM=2"})
	require.NoError(t, err, "it may log as much as it likes")
}
