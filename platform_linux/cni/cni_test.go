//go:build linux

package cni

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVersion1IsUndoneAsItWasMade(t *testing.T) {
	bin, dir := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(bin+"/spy", []byte("#!/bin/sh\n{ echo $CNI_COMMAND $CNI_CONTAINERID $CNI_ARGS; cat; } >$0.log\n"), 0o755))
	require.NoError(t, os.WriteFile(dir+"/network.json", []byte(`{"version":1,
		"network":{"cniVersion":"1.0.0","name":"old","plugins":[{"type":"spy","capabilities":{"portMappings":true}}]},
		"args":[["K8S_POD_NAME","web"]],"capabilities":{"portMappings":[{"hostPort":8,"containerPort":9,"protocol":"tcp"}]}}`), 0o600))
	require.NoError(t, Network{BinDirs: []string{bin}}.Detach(t.Context(), Attachment{ID: "unit", Dir: dir}))
	log, err := os.ReadFile(bin + "/spy.log")
	require.NoError(t, err)
	require.Regexp(t, `^DEL unit K8S_POD_NAME=web\n.*"name":"old".*"hostPort":8`, string(log))
	require.NoDirExists(t, dir)
}
