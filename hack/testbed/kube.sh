#!/bin/bash
# In a guest: run pods on a real kubelet, and kill taskletd under them.
# Usage: kube.sh DRIVER
set -euo pipefail
# shellcheck source=hack/testbed/cluster.sh
. "$(dirname "$0")/cluster.sh"
# shellcheck source=hack/testbed/metrics.sh
. "$(dirname "$0")/metrics.sh"
need_guest
trap '[ $? = 0 ] || report' EXIT

field() { kubectl get pod "$1" -o "jsonpath={$2}"; }

start_cluster "${1:?usage: kube.sh DRIVER}"
gates=/var/tmp/gates
mkdir $gates
kubectl create configmap greeting --from-literal=text=hello >/dev/null
pod() { echo "{apiVersion: v1, kind: Pod, metadata: {name: $1}, spec: {terminationGracePeriodSeconds: 1, $2}}" | kubectl create -f - >/dev/null; }
busybox="image: '$image', imagePullPolicy: Never"
gate="volumes: [{name: gates, hostPath: {path: $gates}}]" at_gate="volumeMounts: [{name: gates, mountPath: /gates}]"

pod web "volumes: [{name: www, emptyDir: {}}, {name: greeting, configMap: {name: greeting}}],
  securityContext: {runAsUser: 1000, fsGroup: 2000, seccompProfile: {type: RuntimeDefault}},
  initContainers: [{name: fill, $busybox, command: [cp, /greeting/text, /www/index.html],
    volumeMounts: [{name: www, mountPath: /www}, {name: greeting, mountPath: /greeting}]}],
  containers: [
    {name: server, $busybox, command: [httpd, -f, -p, '80', -h, /www], volumeMounts: [{name: www, mountPath: /www, readOnly: true}],
     readinessProbe: {httpGet: {port: 80}, periodSeconds: 2, timeoutSeconds: 60},
     resources: {limits: {cpu: 500m, memory: 64Mi}}, securityContext: {readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}},
    {name: counter, $busybox, command: [sh, -c, 'i=0; while :; do i=\$((i+1)); echo \$i; sleep 0.1; done'],
     readinessProbe: {exec: {command: [wget, -qO-, 'http://127.0.0.1']}, periodSeconds: 5, timeoutSeconds: 60}}]"
pod loop "$gate, containers: [{name: main, $busybox, $at_gate,
  command: [sh, -c, 'echo run >>/gates/runs; n=\$(wc -l </gates/runs); echo attempt \$n; [ \$n -gt 3 ] || exit 1; exec sleep 9999']}]"
pod greedy "restartPolicy: Never, containers: [{name: main, $busybox, resources: {limits: {memory: 32Mi}},
  command: [sh, -c, 'sleep 1; exec dd if=/dev/zero of=/dev/null bs=100M count=1']}]"
pod job "restartPolicy: Never, containers: [{name: main, $busybox, command: [sh, -c, 'echo all done; echo farewell >/dev/termination-log']}]"
pod late "restartPolicy: Never, shareProcessNamespace: true, $gate, containers: [{name: main, $busybox, $at_gate,
  command: [sh, -c, 'until [ -e /gates/exit ]; do sleep 0.1; done; echo last words; exit 42']}]"
pod chatty "hostNetwork: true, containers: [{name: main, $busybox, command: [sh, -c, 'seq 20000; while :; do echo tick; sleep 0.2; done']}]"

await 'the pod with an init container and probes is ready' kubectl wait --for=condition=Ready pod/web pod/late --timeout=10s
expect 'the node names its runtime' tasklet sh -c "kubectl get node lab -o 'jsonpath={.status.nodeInfo.containerRuntimeVersion}' | cut -d : -f 1"
expect 'the pod answers at its address' hello busybox wget -qO- "http://$(field web .status.podIP)"
expect 'exec has the host name and the user' 'web 1000' kubectl exec web -c counter -- sh -c "echo \$(hostname) \$(id -u)"
expect 'exec has input and an exit code' 'abc 7' sh -c "printf abc | kubectl exec -i web -c counter -- sh -c 'cat; exit 7' 2>/dev/null; echo \" \$?\""
memory_limit() { kubectl exec web -c server -- sh -c 'cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null || :'; }
expect 'the memory limit is set' $((64 << 20)) memory_limit
kubectl patch pod web --subresource resize -p '{"spec":{"containers":[{"name":"server","resources":{"requests":{"memory":"96Mi"},"limits":{"memory":"96Mi"}}}]}}' >/dev/null
await 'the limit is raised in place' is $((96 << 20)) memory_limit
daemon forward -E KUBECONFIG /opt/tools-kube/kubectl port-forward pod/web 8080:80
await 'port-forward answers' is hello busybox wget -qO- http://127.0.0.1:8080
await 'the summary has the containers' has '"name": "counter"' kubectl get --raw /api/v1/nodes/lab/proxy/stats/summary
await 'the node shows the version' has . kubectl get node lab -o 'jsonpath={.status.nodeInfo.containerRuntimeVersion}'
check_metrics lab web server

await 'the crash loop has ended' is 'attempt 4' kubectl logs loop
await 'its restarts are counted' is 3 field loop '.status.containerStatuses[0].restartCount'
expect 'its previous log reads' 'attempt 3' kubectl logs --previous loop
await 'the greedy pod has failed' is Failed field greedy .status.phase
expect 'it was OOMKilled' 'OOMKilled 137' field greedy ".status.containerStatuses[0].state.terminated['reason','exitCode']"
await 'the job has succeeded' is Succeeded field job .status.phase
expect 'its termination message reads' farewell field job '.status.containerStatuses[0].state.terminated.message'
await 'a log is rotated' compgen -G '/var/log/pods/*chatty*/main/0.log.*'
await 'and goes on in the new file' is tick sh -c 'kubectl logs chatty | head -1'

containers() { kubectl get pods web loop chatty -o "jsonpath={.items[*].status.containerStatuses[*]['containerID','restartCount']}"; }
pids() { taskctl ps --framework cri -o json | grep -A 12 '"name": "default/\(web\|loop\|chatty\)/' | grep '"pid"' | sort; }
before=$(containers) pids_before=$(pids)
[ "$(wc -l <<<"$pids_before")" = 4 ]
mv /usr/local/bin/{taskletd,away} # so that systemd cannot bring it back
systemctl kill -s KILL tasklet
touch $gates/exit
await 'a container has exited with taskletd down' grep -rq 'last words' /var/log/pods
sleep 5
expect 'taskletd is down' '' pgrep -x taskletd
expect 'the pod still answers' hello busybox wget -qO- "http://$(field web .status.podIP)"
mv /usr/local/bin/{away,taskletd}
await 'the kubelet has seen the exit' is Failed field late .status.phase
expect 'its code is 42' 'Error 42' field late ".status.containerStatuses[0].state.terminated['reason','exitCode']"
await 'the pod is still ready' kubectl wait --for=condition=Ready pod/web --timeout=10s
expect 'no container was restarted' "$before" containers
expect 'nor any process' "$pids_before" pids
expect 'no line of output is missing' '' sh -c "kubectl logs web -c counter | awk '\$1 != NR {print} END {if (NR < 50) print NR}'"
expect "the finished pod's log still reads" 'all done' kubectl logs job
traffic_goes_on lab web busybox wget -qO- "http://$(field web .status.podIP)"

sed -i 's/^featureGates: {/&PodAndContainerStatsFromCRI: true, /' kubelet.yaml
systemctl restart kubelet
await 'the kubelet takes its metrics from CRI' has 'CPU time used.' kubectl get --raw /api/v1/nodes/lab/proxy/metrics/cadvisor
check_metrics lab web server

kubectl delete pods --all >/dev/null
leftovers() {
	compgen -G '/run/tasklet/*/containers/*' || compgen -G '/run/netns/*' || compgen -G '/run/tasklet/*/pods/*' || compgen -G '/var/lib/cni/networks/test/10.*' ||
		grep /run/tasklet /proc/self/mountinfo | grep -v "keeper-.*\.pins" || find /sys/fs/cgroup -regextype grep -path '*/kubepods*' \( -regex '.*[0-9a-f]\{64\}.*' -o -name 'tasklet-*' -o -name '*-pod*-*.slice' \) | head -1
}
await 'nothing is left of the pods' is '' leftovers || { leftovers; exit 1; }
say PASS
