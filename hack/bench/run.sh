#!/bin/bash
# Run every benchmark, and print one table. Usage: run.sh [CHART.svg]     (as root, after `make test-programs`)
set -euo pipefail
cd "$(dirname "$0")/../.."
bed=hack/testbed
packages=(runc containernetworking-plugins iptables iproute2 mmdebstrap buildah)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >&2
fi
TASKLET_TEST_TOOLS=$($bed/tools.sh cri)
TASKLET_TEST_PEER=$($bed/peer.sh)
TASKLET_TEST_DEBIAN_IMAGES=$($bed/debian-images.sh)
export TASKLET_TEST_DEBIAN_IMAGES TASKLET_TEST_TOOLS TASKLET_TEST_PEER TASKLET_TEST_BIN=$PWD/bin
log=.cache/bench.log
: >$log

# measure NAME COMMAND...
measure() {
	echo "measuring: $1" >&2
	"${@:2}" -test.run '^$' -test.bench "$1" -test.benchtime 1x >>$log 2>&1 || { tail -40 $log >&2; exit 1; }
}
# crun refuses a hybrid host, so it gets only the v1 half of one.
measure Crun env LAB_CGROUP=v1 $bed/private-run.sh .cache/tests/bench.test
measure Runc $bed/private-run.sh .cache/tests/bench.test
measure Node .cache/tests/bench.test
measure Output .cache/tests/bench.test
measure Systemd $bed/guest.sh ns env TASKLET_TEST_DRIVER=systemd tests/bench.test
measure Scopes env TOOLS=cri BRING="$TASKLET_TEST_PEER" $bed/guest.sh ns \
	env TASKLET_TEST_DRIVER=systemd TASKLET_TEST_PEER="/opt/${TASKLET_TEST_PEER##*/}" tests/bench.test
measure Shim .cache/tests/bench.test
measure Stalls $bed/private-run.sh .cache/tests/containers.test
go run ./hack/bench/table "$@" <$log
