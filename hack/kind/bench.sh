#!/bin/bash
# Compare a worker on tasklet with one on containerd in one kind cluster: the time until a Deployment of
# 100 pods is ready, and what each node and its runtime then use while the kubelet polls. It prints a table.
# Usage: bench.sh CONTAINERD_IMAGE TASKLET_IMAGE     (run.sh calls it, inside local/podman.sh)
set -euo pipefail
# shellcheck source=hack/testbed/steps.sh
. hack/testbed/steps.sh
pods=100 rounds=3 idle_seconds=30
declare -A nodes=([tasklet]=kind-worker [containerd]=kind-worker2) figures

create_cluster() {
	kind create cluster --config - <<-END
		apiVersion: kind.x-k8s.io/v1alpha4
		kind: Cluster
		nodes:
		- {role: control-plane, image: "$1"}
		- role: worker
		  image: "$2"
		  kubeadmConfigPatches: ['{kind: JoinConfiguration, nodeRegistration: {criSocket: "unix:///run/tasklet/tasklet.sock"}}']
		- {role: worker, image: "$1"}
	END
	(cd "$LAB" && busybox_archive localhost/sleeper:test >sleeper.tar && kind load image-archive sleeper.tar)
	await 'the nodes are ready' kubectl wait --for=condition=Ready nodes --all --timeout=10s
	await 'pods can be made' kubectl get serviceaccount default
}

# deploy RUNTIME
deploy() {
	local began
	kubectl create deployment "$1" --image localhost/sleeper:test --replicas 0 -- sleep 9999
	kubectl patch deployment "$1" -p "spec: {template: {spec: {terminationGracePeriodSeconds: 1, nodeName: ${nodes[$1]}}}}"
	began=$(date +%s%3N)
	kubectl scale deployment "$1" --replicas $pods
	kubectl wait deployment "$1" --for "jsonpath={.status.readyReplicas}=$pods" --timeout 10m
	figures[$1 ready]+=" $(($(date +%s%3N) - began))"
}

# use RUNTIME PATTERN: prints the CPU time in ms and the PSS in MiB of the node's processes whose names match.
use() {
	# shellcheck disable=SC2016 # expanded on the node
	podman exec "${nodes[$1]}" sh -c 'for pid in $(pgrep "$0"); do echo /proc/$pid/stat /proc/$pid/smaps_rollup; done | xargs cat 2>/dev/null' "$2" |
		awk '/^[0-9]+ \(/ {sub(/.*\) /, ""); ticks += $12 + $13} /^Pss:/ {kib += $2} END {print ticks * 10, int(kib / 1024)}' || :
}

# idle RUNTIME
idle() {
	local runtime_before node_before cpu pss
	sleep 10
	read -r runtime_before _ < <(use "$1" "^$1")
	read -r node_before _ < <(use "$1" .)
	sleep $idle_seconds
	read -r cpu pss < <(use "$1" "^$1")
	figures[$1 cpu]+=" $(((cpu - runtime_before) / idle_seconds))" figures[$1 pss]+=" $pss"
	read -r cpu pss < <(use "$1" .)
	figures[$1 node-cpu]+=" $(((cpu - node_before) / idle_seconds))" figures[$1 node-pss]+=" $pss"
}

# undeploy RUNTIME
undeploy() {
	kubectl delete deployment "$1"
	until is '' kubectl get pods -o name; do sleep 2; done
}

median() { tr ' ' '\n' <<<"${1# }" | sort -n | sed -n "$((rounds / 2 + 1))p"; }

# row FIGURE UNIT TITLE
row() {
	awk -v ours="$(median "${figures[tasklet $1]}")" -v peer="$(median "${figures[containerd $1]}")" -v unit="$2" -v title="$3" \
		'BEGIN {printf "| %s | %d %s | %d %s | %.2f |\n", title, ours, unit, peer, unit, peer / ours}'
}

create_cluster "$@" >&2
for _ in $(seq $rounds); do
	for runtime in tasklet containerd; do
		deploy $runtime
		idle $runtime
		undeploy $runtime
	done >&2
done
kind delete cluster >&2
printf '| | tasklet | containerd | Ratio |\n|---|---|---|---|\n'
row ready ms "A Deployment of $pods pods, until all are ready"
row cpu 'ms/s' "The runtime's CPU time while they idle"
row pss MiB "The runtime's PSS"
row node-cpu 'ms/s' "The CPU time of all the node's processes"
row node-pss MiB "The PSS of all the node's processes"
