package wire_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"

	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/wire"
)

func TestJSONIsReadAsLooselyAsMesosReadsIt(t *testing.T) {
	const ids = `"name": "true", "task_id": {"value": "1.5"}, "agent_id": {"value": "a"}, "unknown": [{"shell": "x"}, [1.5]], `
	for given, want := range map[string]string{
		`"command": {"shell" : "false", "value": "true", "uris": [{"value": "u", "cache": "true"}]}`: `command {shell: false value: "true" uris {value: "u" cache: true}}`,
		`"kill_policy": {"grace_period": {"nanoseconds": 1500000000.75}}`:                            `kill_policy {grace_period {nanoseconds: 1500000000}}`,
		`"maxCompletionTime": {"nanoseconds": "-0.5"}, "limits": {"cpus": {"value": 1.5}}`:           `max_completion_time {nanoseconds: 0} limits {key: "cpus" value {value: 1.5}}`,
		`"max_completion_time": {"nanoseconds": 9007199254740993}, "command": {"shell": "true"}`:     `max_completion_time {nanoseconds: 9007199254740993} command {shell: true}`,
		`"command": {"arguments": "one", "uris": {"value": "u", "extract": "false"}}`:                `command {arguments: "one" uris {value: "u" extract: false}}`,
	} {
		got := &mesos.TaskInfo{}
		require.NoError(t, wire.JSON.Unmarshal([]byte("{"+ids+given+"}"), got), given)
		wanted := &mesos.TaskInfo{}
		require.NoError(t, prototext.Unmarshal([]byte(`name: "true" task_id {value: "1.5"} agent_id {value: "a"} `+want), wanted))
		require.Equal(t, prototext.Format(wanted), prototext.Format(got))
	}
	for _, given := range []string{`"command": {"shell": "yes"}`, `"command": {"shell": "true"`, `"max_completion_time": {"nanoseconds": 1.5e30}`} {
		require.Error(t, wire.JSON.Unmarshal([]byte("{"+ids+given+"}"), &mesos.TaskInfo{}), given)
	}
}
