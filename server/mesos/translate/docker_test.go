package translate

import (
	"testing"

	"github.com/stretchr/testify/require"

	mesos "tasklet/api/mesos/v1"
)

func dockerTask(docker, container string) string {
	return `container {type: DOCKER docker {image: "i" ` + docker + `} ` + container + `} `
}

func parameters(pairs ...string) (text string) {
	for i := 0; i < len(pairs); i += 2 {
		text += `parameters {key: "` + pairs[i] + `" value: "` + pairs[i+1] + `"} `
	}
	return text
}

const (
	inShell = `command {value: "c"} `
	port    = `resources {name: "ports" type: RANGES ranges {range {begin: 31000 end: 31000}}} `
)

func TestADockerTaskRunsAsUnderMesos(t *testing.T) {
	container := func(more string) string {
		return ` limits {} container {image: "i" ignore_framework_user: true ` + more + `}`
	}
	const shell = `command {shell: "c"} `
	for given, want := range map[string]string{
		`command {value: "c" user: "u"}` + dockerTask(``, `linux_info {}`):                                shell + container(``),
		`command {shell: false value: "--port=80" arguments: "-v"}` + dockerTask(``, ``):                  `command {}` + container(`args: ["--port=80", "-v"]`),
		`command {shell: false value: "a"}` + dockerTask(parameters("entrypoint", "/e", "user", "u"), ``): `command {argv: ["/e", "a"] user: "u"}` + container(``),
		inShell + dockerTask(parameters("entrypoint", "bash"), ``):                                        `command {argv: ["bash", "-c", "c"]}` + container(``),
		inShell + dockerTask(`network: HOST`, `network_infos {name: "n"}`):                                shell + container(``),
		inShell + dockerTask(parameters("net", "overlay", "hostname", "h"), ``):                           shell + container(`network: NETWORK_CNI hostname: "h"`),

		inShell + port + dockerTask(`network: BRIDGE port_mappings {host_port: 31000 container_port: 80}`, `network_infos {labels {}}`): shell +
			`resources {name: "ports" ranges {ranges {begin: 31000 end: 31000}}}` + container(`network: NETWORK_CNI port_mappings {host_port: 31000 container_port: 80}`),

		inShell + dockerTask(``, `volumes: [{host_path: "conf" container_path: "/conf" mode: RO}, {host_path: "/h" container_path: "here" mode: RW},
			{container_path: "/db" mode: RW source {docker_volume {name: "db" driver: "local"}}}]`): shell + `volumes {name: "db" path: "/db"}` +
			container(`volumes: [{sandbox_path: "conf" container_path: "/conf" read_only: true}, {host_path: "/h" container_path: "/mnt/mesos/sandbox/here" create: true}]`),

		inShell + dockerTask(`volume_driver: "local" `+parameters("volume", "logs:/logs:ro"), `volumes {host_path: "db" container_path: "/db" mode: RW}`): shell +
			`volumes: [{name: "logs" path: "/logs" read_only: true}, {name: "db" path: "/db"}]` + container(``),

		inShell + dockerTask(`privileged: true `+parameters("label", "MESOS_TASK_ID=t", "env", "A=b=c", "ulimit", "nofile=1:2", "cap-add", "NET_ADMIN", "init", "true",
			"shm-size", "1048576", "tmpfs", "/run", "device", "/dev/fuse", "stop-signal", "QUIT", "stop-timeout", "9", "workdir", "/w", "read-only", "1"), `tty_info {}`): `
			command {shell: "c" environment {name: "A" value: "b=c"}} labels {key: "MESOS_TASK_ID" value: "t"} rlimits {name: "nofile" soft: 1 hard: 2}
			add_capabilities: "NET_ADMIN" stop_signal: "QUIT" kill_policy {grace_period {seconds: 9}} terminal: true` +
			container(`privileged: true init: true shm_bytes: 1048576 tmpfs {path: "/run"} devices {host_path: "/dev/fuse"} working_dir: "/w" read_only_root: true`),

		inShell + `container {type: MESOS rlimit_info {rlimits {type: RLMT_CORE}} linux_info {effective_capabilities {capabilities: [NET_RAW, CHOWN]}}}`: shell + `limits {}
			rlimits {name: "core" soft: 0xffffffffffffffff hard: 0xffffffffffffffff} add_capabilities: ["CHOWN", "NET_RAW"] drop_capabilities: "ALL"`,
	} {
		spec, err := Task(parse(t, &mesos.TaskInfo{}, someTask+given), "web")
		require.NoError(t, err, given)
		requireSame(t, someSpec+want, spec)
	}
}

func TestADockerTaskIsRefusedAsUnderMesos(t *testing.T) {
	for given, want := range map[string]string{
		inShell + port + dockerTask(`network: BRIDGE port_mappings {host_port: 31001 container_port: 80}`, ``): "31001 is not among the task's resources",
		inShell + dockerTask(``, `volumes {host_path: "a" container_path: "b" mode: RW}`):                      "both paths",
		inShell + dockerTask(``, `hostname: "h" network_infos {name: "n"}`):                                    "need the network BRIDGE",
		inShell + dockerTask(parameters("ulimit", "nofile"), ``):                                               `the Docker parameter "ulimit": write NAME=LIMIT`,
		inShell + dockerTask(parameters("log-driver", "gelf"), ``):                                             `"log-driver" is not supported`,
		`command {}` + dockerTask(``, ``):                                                                      "no `value`",
	} {
		_, err := Task(parse(t, &mesos.TaskInfo{}, someTask+given), "web")
		require.ErrorContains(t, err, want, given)
	}
}
