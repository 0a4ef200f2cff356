# shellcheck shell=bash
# Checks of a kubelet's metrics, for the suites that have steps.sh and a kubectl.

# series NODE POD METRIC [CONTAINER]: prints the value of each series that a dashboard would select.
series() {
	kubectl get --raw "/api/v1/nodes/$1/proxy/metrics/cadvisor" | grep "^$3{container=\"${4:-}\"," | grep "pod=\"$2\"" |
		grep -v 'image=""' | sed 's/.*} //; s/ .*//'
}

# one_above LEAST COMMAND...: it prints a single number, which is greater.
one_above() { "${@:2}" | awk -v least="$1" '$1 + 0 > least + 0 {above++} END {exit !(NR == 1 && above == 1)}'; }

# summary NODE POD FIELD: prints the first number of that name in the pod's part of the summary.
summary() {
	kubectl get --raw "/api/v1/nodes/$1/proxy/stats/summary" | awk -v pod="\"$2\"," -v field="\"$3\":" '
		/"podRef"/ {getline; inside = $2 == pod}
		inside && $1 == field && !found++ {print $2 + 0}'
}

# check_metrics NODE POD CONTAINER: the pod has a network of its own, and has sent something.
check_metrics() {
	await "$1 has one series for a container's memory" one_above 0 series "$1" "$2" container_memory_working_set_bytes "$3"
	await "$1 has one series for a pod's traffic" one_above 0 series "$1" "$2" container_network_transmit_bytes_total
	await "its summary has the pod's traffic" one_above 0 summary "$1" "$2" txBytes
	await "and the pod's processes" one_above 0 summary "$1" "$2" process_count
}

# traffic_goes_on NODE POD COMMAND...: what the command has the pod send is counted.
traffic_goes_on() {
	local metric=container_network_transmit_bytes_total before
	await "the pod's traffic is still shown" one_above 0 series "$1" "$2" $metric
	before=$(series "$1" "$2" $metric)
	"${@:3}" >/dev/null
	await 'and it is still counted' one_above "$before" series "$1" "$2" $metric
}
