#!/bin/bash
# Make a kind cluster on tasklet. Load images, run a service, kill each daemon, read the metrics,
# restart a node, and move it to containerd and back.
# Usage: e2e.sh docker|podman IMAGE     (run.sh calls it; needs kind, and a static busybox at /bin/busybox or $BUSYBOX)
# Environment: KEEP=1 leaves the cluster.
set -euo pipefail
# shellcheck source=hack/testbed/steps.sh
. hack/testbed/steps.sh
# shellcheck source=hack/testbed/metrics.sh
. hack/testbed/metrics.sh
engine=$1 cluster=tasklet-e2e-$$ scratch=$(mktemp -d)
control=$cluster-control-plane worker=$cluster-worker
export KUBECONFIG=$PWD/.cache/kind/kubeconfig KIND_EXPERIMENTAL_PROVIDER=$engine

kind() { command kind "$@" --name $cluster; }
on() { "$engine" exec -i "$@"; }
kubectl() { on $control kubectl --kubeconfig /etc/kubernetes/admin.conf "$@"; }
field() { kubectl get pod "$1" -o "jsonpath={$2}"; }
containers() { kubectl get pods web client -o "jsonpath={.items[*].status.containerStatuses[*]['containerID','restartCount']}"; }
ask() { kubectl exec client -- timeout 5 wget -qO- http://web; }

finish() {
	if [ $? != 0 ]; then
		kubectl get pods,events -A -o wide --request-timeout=10s | tail -n 60 || :
		for node in $control $worker; do on "$node" journalctl -u tasklet -u kubelet -n 30 -o cat --no-pager || :; done
		kind export logs .cache/kind/logs || :
	fi
	[ -n "${KEEP:-}" ] || kind delete cluster
	rm -rf "$scratch"
}

load_images() {
	(cd "$scratch" && busybox_archive localhost/server:test) >"$scratch/server.tar"
	kind load image-archive "$scratch/server.tar"
	echo other >"$scratch/image/layer/marker"
	tar -C "$scratch/image/layer" -c . | "$engine" import -c 'ENV PATH=/bin' - localhost/client:test >/dev/null
	kind load docker-image localhost/client:test
}

start_pods() {
	await 'pods can be made' kubectl get serviceaccount default
	kubectl run web --image localhost/server:test --port 80 --expose -- sh -c 'echo hello >/www/index.html; exec httpd -f -h /www'
	kubectl run client --image localhost/client:test -- sleep 3600
	# Each container notes its runs on the node. The pod is still running when the first has finished.
	kubectl create -f - <<-END
		apiVersion: v1
		kind: Pod
		metadata: {name: job}
		spec:
		  restartPolicy: OnFailure
		  volumes: [{name: runs, hostPath: {path: /var/runs}}]
		  containers:
		  - {name: once, image: "localhost/server:test", volumeMounts: &runs [{name: runs, mountPath: /runs}], command: [sh, -c, "echo run >>/runs/once; echo all done"]}
		  - {name: lasting, image: "localhost/server:test", volumeMounts: *runs, command: [sh, -c, "echo run >>/runs/lasting; wc -l </runs/lasting; exec sleep 3600"]}
	END
	await 'the pods are ready' kubectl wait --for=condition=Ready pod/web pod/client --timeout=10s
	await 'the service answers by its name' is hello ask
	await 'a container has finished' is Completed field job '.status.containerStatuses[?(@.name=="once")].state.terminated.reason'
}

kill_daemons() {
	local before node
	before=$(containers)
	for node in $control $worker; do on "$node" systemctl kill -s KILL tasklet.service; done
	await 'the service answers after a SIGKILL of each taskletd' is hello ask
	for node in $control $worker; do on "$node" kill -s KILL "$(on "$node" pgrep -ox tasklet-keeper)"; done
	await 'and of each keeper' is hello ask
	traffic_goes_on $worker web ask # This also gives the kubelet the time to report any restart.
	expect 'no container was restarted' "$before" containers
}

restart_node() {
	"$engine" restart -t 0 $worker >/dev/null
	await 'a running container is run again after a restart of its node' is 2 kubectl logs job -c lasting
	expect 'its earlier log reads' 1 kubectl logs job -c lasting --previous
	await 'the service answers again' is hello ask
	expect 'the finished container has not run again' run on $worker cat /var/runs/once
	expect 'and its log reads' 'all done' kubectl logs job -c once
}

turn_gate_on() {
	on $worker sh -c 'echo "featureGates: {PodAndContainerStatsFromCRI: true}" >>/var/lib/kubelet/config.yaml && systemctl restart kubelet'
	await 'the kubelet takes its metrics from CRI' has 'CPU time used.' kubectl get --raw /api/v1/nodes/$worker/proxy/metrics/cadvisor
}

# move_worker OLD NEW: the steps of docs/guides/kubernetes.md. kind has a file for what `kubeadm join` is told.
move_worker() {
	local old=unix:///run/$1/$1.sock new=unix:///run/$2/$2.sock
	kubectl drain $worker --ignore-daemonsets --force --grace-period 1 >/dev/null
	on $worker kubeadm reset --force --cri-socket "$old" >/dev/null
	expect "kubeadm reset has left no pod on $1" '' on $worker crictl -r "$old" pods -q
	kubectl delete node $worker
	on $worker sh -c "systemctl disable --now $1 && systemctl enable --now $2 && sed -i 's|$old|$new|' /kind/kubeadm.conf /etc/crictl.yaml"
	on $worker kubeadm join --config /kind/kubeadm.conf --skip-phases preflight >/dev/null
	await "the worker has joined on $2" has "$2://" kubectl get node $worker -o 'jsonpath={.status.nodeInfo.containerRuntimeVersion}'
	await "$2 runs its kube-proxy" has kube-proxy on $worker crictl -r "$new" ps
	expect "the kubelet has not started $1 again" inactive on $worker systemctl is-active "$1"
}

mkdir -p .cache/kind
trap finish EXIT
kind create cluster --image "$2" --config hack/kind/cluster.yaml --retain
await 'both nodes are ready' kubectl wait --for=condition=Ready nodes --all --timeout=10s
for node in $control $worker; do
	await "$node runs on tasklet, and shows its version" has . kubectl get node "$node" -o 'jsonpath={.status.nodeInfo.containerRuntimeVersion}'
	has tasklet:// kubectl get node "$node" -o 'jsonpath={.status.nodeInfo.containerRuntimeVersion}'
done
load_images
start_pods
check_metrics $worker web web
kill_daemons
restart_node
turn_gate_on
check_metrics $worker web web
move_worker tasklet containerd
kind load image-archive "$scratch/server.tar" --nodes $worker
await 'kind load reaches containerd' has localhost/server on $worker crictl images
move_worker containerd tasklet
kubectl delete service web
start_pods
check_metrics $worker web web
say PASS
