package translate

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	mesos "tasklet/api/mesos/v1"
	pb "tasklet/api/tasklet/v1"
)

func parse[M proto.Message](t *testing.T, m M, text string) M {
	t.Helper()
	require.NoError(t, prototext.UnmarshalOptions{AllowPartial: true}.Unmarshal([]byte(text), m))
	return m
}

func requireSame(t *testing.T, want string, got proto.Message) {
	t.Helper()
	require.Equal(t, prototext.Format(parse(t, got.ProtoReflect().New().Interface(), want)), prototext.Format(got))
}

const (
	someTask = `task_id {value: "t"} resources {name: "cpus" type: SCALAR scalar {value: 1}} `
	someSpec = `id: "t" role: "web" resources {name: "cpus" scalar: 1} `
	image    = `type: MESOS mesos {image {type: DOCKER docker {name: "i"}}} `
)

func TestTask(t *testing.T) {
	for given, want := range map[string]string{
		`command {value: "c" arguments: "ignored" user: "u" uris {value: "/a"} uris {value: "/b" extract: false executable: true cache: true output_file: "o"}
			environment {variables {name: "S" secret {value {data: "s"}}}}} labels {labels {key: "k"}} max_completion_time {nanoseconds: 5} kill_policy {}
			limits {key: "cpus" value {value: 2}} resources {name: "cpus" type: SCALAR scalar {value: 0}}`: `
			command {shell: "c" user: "u" environment {name: "S" value: "s" secret: true}} labels {key: "k" value: ""} max_completion_time {nanos: 5} limits {cpus: 2}
			uris {value: "/a" extract: true} uris {value: "/b" extract: false executable: true cache: true output_file: "o"}`,
		`command {shell: false value: "p"} health_check {http {port: 80}} check {type: TCP tcp {port: 81} timeout_seconds: 0 interval_seconds: 1e300}`: `
			command {argv: "p"} limits {}
			health_check {check {http {port: 80} delay {seconds: 15} interval {seconds: 10} timeout {seconds: 20}} grace_period {seconds: 10} consecutive_failures: 3}
			check {tcp {port: 81} delay {seconds: 15} interval {seconds: 9223372036 nanos: 854775807} timeout {}}`,
		`command {value: "c"} container {type: MESOS}`: `command {shell: "c"} limits {}`,
		`command {value: "c"} container {type: MESOS mesos {image {type: DOCKER docker {name: "i"} cached: false}} hostname: "h"
			network_infos {name: "n" port_mappings {host_port: 1 container_port: 2}} volumes {container_path: "/c" mode: RW source {host_path {path: "/h"}}}}`: `
			command {shell: "c"} limits {} container {image: "i" pull_policy: PULL_POLICY_ALWAYS network: NETWORK_CNI hostname: "h"
			port_mappings {host_port: 1 container_port: 2} volumes {host_path: "/h" container_path: "/c"}}`,
	} {
		spec, err := Task(parse(t, &mesos.TaskInfo{}, someTask+given), "web")
		require.NoError(t, err, given)
		requireSame(t, someSpec+want, spec)
	}
}

func TestNothingIsLeftOutInSilence(t *testing.T) {
	for given, want := range map[string]string{
		`resources {name: "cpus" type: SET set {item: "a"}}`:                                  "both SCALAR and SET",
		`resources {name: "mem" type: SCALAR}`:                                                "no value",
		`resources {name: "mem" type: SCALAR scalar {value: -1}}`:                             "negative",
		`resources {name: "mem" type: SCALAR scalar {value: 1} allocation_info {role: "b"}}`:  "allocated to the role",
		`resources {name: "mem" type: SCALAR scalar {value: 1} reservations {}}`:              "reservation",
		`limits {key: "disk" value {value: 1}}`:                                               "only cpus and mem",
		`health_check {type: TCP http {port: 1}}`:                                             "the field of that name",
		`health_check {type: HTTP http {port: 1 scheme: "ftp"}}`:                              "http or https",
		`check {tcp {port: 1}}`:                                                               "needs the type",
		`container {type: DOCKER}`:                                                            "needs `docker`",
		`container {type: MESOS docker {image: "i"}}`:                                         "must have the type DOCKER",
		`container {type: DOCKER docker {image: "i" network: NONE}}`:                          "NONE",
		`container {type: DOCKER docker {image: "i" parameters {key: "dns"}}}`:                "dns",
		`container {type: DOCKER docker {image: "i" port_mappings {host_port: 1}}}`:           "need the network BRIDGE",
		`container {type: MESOS mesos {image {type: APPC}}}`:                                  "appc",
		`container {type: MESOS rlimit_info {rlimits {}}}`:                                    "rlimit_info",
		`container {type: MESOS network_infos {name: "n"}}`:                                   "a task with no image",
		`container {type: MESOS volumes {container_path: "/c" host_path: "/h"}}`:              "the volume",
		`container {` + image + `network_infos {name: "n" ip_addresses {ip_address: "::1"}}}`: "fixed IP",
		`labels {labels {key: "k" value: "` + strings.Repeat("x", 1<<20) + `"}}`:              "over the limit",
	} {
		_, err := Task(parse(t, &mesos.TaskInfo{}, someTask+`command {value: "c"} `+given), "web")
		require.ErrorContains(t, err, want, "%.100s", given)
	}
}

func TestGroup(t *testing.T) {
	member := func(container string) string {
		return `tasks {` + someTask + `command {value: "c"} container {` + container + `}} `
	}
	shared := func(source, at string) string {
		return `volumes {container_path: "` + at + `" mode: RW source {sandbox_path {type: PARENT path: "` + source + `"}}} `
	}
	convert := func(executor, tasks string) (*pb.TaskGroup, error) {
		return Group(parse(t, &mesos.Offer_Operation_LaunchGroup{}, `executor {executor_id {value: "e"} `+executor+`} task_group {`+tasks+`}`), "web")
	}
	group, err := convert(`type: DEFAULT container {type: MESOS network_infos {name: "n"}}`,
		member(`type: MESOS `+shared("a", "here"))+member(image+shared("a", "here/")+shared("volumes/b", "/data")))
	require.NoError(t, err)
	require.Equal(t, "e", ExecutorID(group.GetTasks()[1]))
	group.Tasks = nil
	requireSame(t, `network: NETWORK_CNI volumes {name: "here"} volumes {name: "b" container_path: "/data"}`, group)

	_, err = convert(`type: CUSTOM`, member(image))
	require.ErrorContains(t, err, "custom executor")
	for tasks, want := range map[string]string{
		member(`type: DOCKER docker {image: "i"}`):                        "must have the type MESOS",
		member(image + `network_infos {name: "n"}`):                       "belong on its executor",
		member(image+shared("a", "/x")) + member(image+shared("a", "/y")): "different paths",
	} {
		_, err = convert(`type: DEFAULT`, tasks)
		require.ErrorContains(t, err, want)
	}
}

func framework(t *testing.T, more string) (Framework, error) {
	return NewFramework(parse(t, &mesos.FrameworkInfo{}, `user: "u" name: "n" id {value: "f"} `+more), 7)
}

func TestFramework(t *testing.T) {
	for more, want := range map[string]string{
		`failover_timeout: nan`: "not a number of seconds",
		`roles: "a"`:            "needs the capability MULTI_ROLE",
		`role: "a" capabilities {type: MULTI_ROLE}`:         "must set `roles`",
		`roles: ["a", "a"] capabilities {type: MULTI_ROLE}`: "twice",
		`hostname: "\xff"`: "not UTF-8",
	} {
		_, err := framework(t, more)
		require.ErrorContains(t, err, want)
	}
	f, err := framework(t, `failover_timeout: 1e300`)
	require.NoError(t, err)
	require.Equal(t, time.Duration(math.MaxInt64), f.FailoverTimeout())
}

// What nodes have stored must go on opening.
func TestStoredFramework(t *testing.T) {
	const stored = `id: "f" name: "n" user: "u" principal: "mesos:p" capabilities: CAPABILITY_PARTITION_AWARE roles: "*"
		labels {key: "mesos.v1.framework_info" value: '{"user":"u","name":"n","id":{"value":"f"},"failover_timeout":60,"principal":"p"}'}
		labels {key: "mesos.v1.revision" value: "7"}`
	f, isOurs := StoredFramework(parse(t, &pb.FrameworkSpec{}, stored))
	require.True(t, isOurs)
	require.Equal(t, time.Minute, f.FailoverTimeout())
	require.False(t, f.Has(pb.Capability_CAPABILITY_PARTITION_AWARE))
	requireSame(t, stored, f.Spec)
	_, isOurs = StoredFramework(parse(t, &pb.FrameworkSpec{}, strings.Replace(stored, "mesos:p", "p", 1)))
	require.False(t, isOurs)
}

func TestEveryStateSourceAndReasonKeepsItsName(t *testing.T) {
	f, err := framework(t, `capabilities: [{type: PARTITION_AWARE}, {type: TASK_KILLING_STATE}]`)
	require.NoError(t, err)
	for number := 1; number < len(pb.TaskState_name); number++ {
		require.Equal(t, pb.TaskState(number).String(), f.Status(&pb.Status{State: pb.TaskState(number)}).GetState().String())
	}
	for number := 1; number < len(pb.Source_name); number++ {
		require.Equal(t, pb.Source(number).String(), f.Status(&pb.Status{Source: pb.Source(number)}).GetSource().String())
	}
	for number := 1; number < len(pb.Reason_name); number++ {
		if pb.Reason(number) == pb.Reason_REASON_TASK_RESTARTING {
			// Mesos has no such reason, and the shim launches no task with a restart policy.
			require.Nil(t, f.Status(&pb.Status{Reason: pb.Reason(number)}).Reason)
			continue
		}
		require.Equal(t, pb.Reason(number).String(), f.Status(&pb.Status{Reason: pb.Reason(number)}).Reason.String())
	}
	requireSame(t, `state: TASK_RUNNING source: SOURCE_EXECUTOR timestamp: 1.5 healthy: false check_status {type: COMMAND command {exit_code: 0}}`,
		f.Status(parse(t, &pb.Status{}, `state: TASK_RUNNING source: SOURCE_EXECUTOR time {seconds: 1 nanos: 500000000} healthy: false check {type: PROBE_TYPE_COMMAND exit_code: 0}`)))
}
