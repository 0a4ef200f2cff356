#!/bin/bash
# Run Kubernetes's conformance specs for nodes on a kind cluster of containerd and on one of tasklet.
# It fails if tasklet does not pass a spec that containerd passes. Logs and results go to .cache/conformance.
# Usage: run.sh CONTAINERD_IMAGE TASKLET_IMAGE KUBECTL     (../run.sh calls it, inside local/podman.sh)
# Environment: TASKLET_TEST_SUITE and TASKLET_TEST_REGISTRY, the folders of fetch.sh and of testbed/registry.sh;
#   FOCUS, a pattern that takes the place of the usual specs; RUNTIMES=tasklet, to compare with containerd's last results.
set -euo pipefail
# shellcheck source=hack/testbed/steps.sh
. hack/testbed/steps.sh
here=$(dirname "$(realpath "$0")")
declare -A images=([containerd]=$1 [tasklet]=$2)
kubectl=$3 suite=$TASKLET_TEST_SUITE results=$PWD/.cache/conformance
registry=10.77.0.53:5000 # The test bed's own address, which podman.sh has set.
focus=${FOCUS:-'\[NodeConformance\]|\[sig-(node|storage)\].*\[Conformance\]'}
least=150

start_registry() {
	printf 'version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: "%s"}\n' "$LAB/registry" $registry >"$LAB/registry.yaml"
	"$TASKLET_TEST_REGISTRY/docker-registry" serve "$LAB/registry.yaml" >"$results/registry.log" 2>&1 &
	await 'the registry answers' curl -sf http://$registry/v2/
	"$here/images.sh" "$suite" $registry
	mkdir -p "$LAB/certs.d/registry.k8s.io"
	echo "server = \"http://$registry\"" >"$LAB/certs.d/registry.k8s.io/hosts.toml"
}

# configuration RUNTIME
configuration() {
	local mirror="[{hostPath: $LAB/certs.d, containerPath: /etc/$1/certs.d}]"
	cat <<-END
		apiVersion: kind.x-k8s.io/v1alpha4
		kind: Cluster
		nodes: [{role: control-plane, extraMounts: $mirror}, {role: worker, extraMounts: $mirror}]
		containerdConfigPatches: ['plugins."io.containerd.grpc.v1.cri".registry.config_path = "/etc/containerd/certs.d"']
		kubeadmConfigPatches:
		- '{kind: InitConfiguration, nodeRegistration: {criSocket: "unix:///run/$1/$1.sock"}}'
		- '{kind: JoinConfiguration, nodeRegistration: {criSocket: "unix:///run/$1/$1.sock"}}'
	END
}

# run_specs RUNTIME
run_specs() {
	local out=$results/$1 address
	rm -rf "$out" && mkdir "$out"
	configuration "$1" | kind create cluster --name "$1" --image "${images[$1]}" --config -
	address=$(podman inspect -f '{{.NetworkSettings.Networks.kind.IPAddress}}' "$1-control-plane")
	"$kubectl" config set-cluster "kind-$1" --server "https://$address:6443" >/dev/null
	await 'both nodes are ready' "$kubectl" wait --for=condition=Ready nodes --all --timeout=10s
	has "$1://" "$kubectl" get node "$1-worker" -o 'jsonpath={.status.nodeInfo.containerRuntimeVersion}'
	# Most specs wait for most of their time, so there are more processes than CPUs. A failure is judged by compare.
	"$suite/programs/ginkgo" --procs 12 --no-color --silence-skips --focus "$focus" --output-dir "$out" --json-report report.json \
		"$suite/programs/e2e.test" -- --kubeconfig "$KUBECONFIG" --kubectl-path "$kubectl" --provider skeleton --disable-log-dump >"$out/specs.log" 2>&1 || :
	jq -r '.[].SpecReports[] | select(.LeafNodeType == "It" and (.State != "skipped" or .NumAttempts > 0))
		| "\(.State)\t\(.ContainerHierarchyTexts + [.LeafNodeText] | join(" "))"' "$out/report.json" | sort >"$out/specs.tsv"
	say "$1:" "$(cut -f 1 "$out/specs.tsv" | uniq -c | xargs)"
	kind export logs --name "$1" "$out/nodes" >/dev/null 2>&1 || :
	kind delete cluster --name "$1"
}

passed() { grep ^passed "$results/$1/specs.tsv"; }

compare() {
	local count
	count=$(passed containerd | wc -l)
	[ -n "${FOCUS:-}" ] || ((count >= least)) || { say "FAIL: containerd has passed only $count specs, so the test bed is at fault"; return 1; }
	expect "tasklet passes all $count specs that containerd passes" '' comm -23 <(passed containerd) <(passed tasklet)
}

mkdir -p "$results"
start_registry
for runtime in ${RUNTIMES:-containerd tasklet}; do run_specs "$runtime"; done
compare
say PASS
