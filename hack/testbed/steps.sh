# shellcheck shell=bash
# What the suites that are written in shell have in common.

say() { printf '[%4d s] %s\n' $SECONDS "$*"; }

# await WHAT COMMAND...: the limit is far more than any takes, even under emulation.
await() {
	local end=$((SECONDS + 900))
	systemd-detect-virt -qc && end=$((SECONDS + 150))
	until "${@:2}" >/dev/null 2>&1; do
		((SECONDS < end)) || { say "FAIL: gave up waiting until $1"; return 1; }
		sleep 0.3
	done
	say "$1"
}

is() { [ "$("${@:2}")" = "$1" ]; }
has() { [[ $("${@:2}") == *"$1"* ]]; }

# expect WHAT VALUE COMMAND...
expect() {
	local got
	got=$("${@:3}") || :
	[ "$got" = "$2" ] || { say "FAIL: $1: got '$got', not '$2'"; return 1; }
	say "$1"
}

# busybox_archive NAME: prints an image as `docker save` does. It works in the current folder.
busybox_archive() {
	mkdir -p image/layer/{bin,tmp,www}
	cp "${BUSYBOX:-/bin/busybox}" image/layer/bin/busybox
	for name in $(image/layer/bin/busybox --list); do [ "$name" = busybox ] || ln -s busybox "image/layer/bin/$name"; done
	tar -C image/layer -cf image/layer.tar .
	printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/bin"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
		"$(dpkg --print-architecture)" "$(sha256sum <image/layer.tar | cut -d ' ' -f 1)" >image/config.json
	echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"$1\"],\"Layers\":[\"layer.tar\"]}]" >image/manifest.json
	tar -C image -c manifest.json config.json layer.tar
}

need_guest() { [ -n "${TASKLET_TEST_PRIVATE:-}" ] || { echo "${0##*/} changes the host; let make run it in a guest" >&2; exit 1; }; }

json_field() { sed -n "s/^  \"$1\": \"\?\([^\",]*\).*/\1/p"; }
# task ID FIELD
task() { taskctl inspect "$1" -o json | json_field "$2"; }
# gated ID SCRIPT: runs a task that waits for open_gate SANDBOX.
gated() { taskctl run -d --id "$1" --mem 32Mi --shell "until [ -e open ]; do sleep 0.1; done; $2" >/dev/null; }
open_gate() { touch "${1:?}/open"; }

# The daemon must be one that is started again when it dies.
survives_a_crash() {
	local daemon sandbox
	gated brief 'echo last words; exit 42'
	gated lasting true
	sandbox=$(task brief sandbox) daemon=$(pgrep -x taskletd)
	kill -STOP "$daemon" # so that the task ends unseen
	open_gate "$sandbox"
	await 'a task has ended behind the back of the daemon' grep -q last "$sandbox/stdout"
	kill -KILL "$daemon"
	await 'the next daemon has its exit code' is 42 task brief exitCode
	expect 'and its output' 'last words' taskctl logs brief
	expect 'the other task still runs' TASK_RUNNING task lasting state
}
