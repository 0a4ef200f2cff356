#!/bin/bash
# Makes docs/reference/top.svg from a real run on a private instance. Needs root, tmux and `make build`.
set -euo pipefail
cd "$(dirname "$0")/.."
dir=$(mktemp -d)
export PATH=$PWD/bin:$PATH TASKLET_ENDPOINT=$dir/run/tasklet.sock LC_ALL=C.UTF-8 NO_COLOR=
flags=(--config= --run-dir "$dir/run" --data-dir "$dir/data" --cgroup-driver cgroupfs --cgroup-root "tasklet_picture_$$")
screen() { tmux -u -f /dev/null -S "$dir/tmux" "$@"; }
finish() {
	screen kill-server || true
	kill "$daemon" && wait "$daemon"
	taskletd "${flags[@]}" --purge
	rm -r "$dir"
}
taskletd "${flags[@]}" --log-level warn --resources mem:512 &
daemon=$!
trap finish EXIT

taskctl framework add batch
screen new-session -d -x 126 -y 14 'taskctl top --sort id'
run() { taskctl run -d "$@"; }
run --framework batch --id checksum --cpus 0.25 --cpu-limit 0.25 --mem 32Mi -- sha256sum /dev/zero
run --framework batch --id compress --cpus 0.25 --cpu-limit 0.5 --mem 64Mi --shell 'while :; do timeout 2 gzip </dev/urandom >/dev/null; sleep 2; done'
run --framework batch --id buffer --cpus 0.1 --mem 128Mi --shell 'while head -c 4M /dev/zero; do sleep 1; done | tail'
run -f examples/service.json
run -f - <<'END'
volumes: [spool]
tasks:
  - {id: producer, cpus: 0.1, mem: 32Mi, command: "while sleep 1; do seq 300000 > spool/n; done"}
  - {id: shipper, cpus: 0.1, mem: 32Mi, command: "while sleep 3; do gzip -kf spool/n; done"}
END
sleep 24
screen capture-pane -e -p | go run ./hack/picture >docs/reference/top.svg
