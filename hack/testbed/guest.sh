#!/bin/bash
# Run a command in a guest that has the built programs, the test programs and
# the service files. The guest is built on first use, and again when its recipe changes.
# Usage: guest.sh ns|vm [COMMAND [ARG]...]     (as root, after `make test-programs`)
# Environment: TASKLET_TESTBED, where the guests are kept; TOOLS, the sets of tools.sh to bring;
#   BRING, a folder to bring to /opt; DEBIAN, the guest's release: 12 (the default) or 13;
#   EXTRAS=1, for a VM that also has what extras.sh adds, and SELinux in the place of AppArmor.
# Debian 13's systemd needs cgroup v2, so on a host with v1 that guest boots only as a VM.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
kind=${1:?usage: guest.sh ns|vm COMMAND [ARG]...}
shift
release=${DEBIAN:-12}
recipe=$(cat "$here"/build-*.sh | sha256sum | cut -c1-12)
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/debian$release-$recipe
if [ -n "${EXTRAS:-}" ]; then
	work+=-extras-$(cat "$here/extras.sh" "$here/../selinux/tasklet.cil" | sha256sum | cut -c1-12)
	export LAB_KERNEL_ARGS=security=selinux
fi
# The kernel patches its own code when a cgroup's features change. QEMU 7.2 can let a second emulated CPU
# run the breakpoint that marks such a patch after it has been removed, and Linux 6.12 then panics.
[ "$release" != 13 ] || [ "${LAB_ACCEL:-}" = kvm ] || export LAB_CPUS=${LAB_CPUS:-1}

need() {
	command -v "$1" >/dev/null || { echo "guest.sh: $1 is missing; install Debian's package $2" >&2; exit 1; }
}
[ "$(id -u)" = 0 ] || { echo "guest.sh: the guests need root" >&2; exit 1; }
# Of two suites that begin together, one builds the guest and the other waits.
mkdir -p "$(dirname "$work")"
exec 9>"$work.lock"
flock 9
if [ ! -e "$work/rootfs.done" ]; then
	need mmdebstrap mmdebstrap
	rm -rf --one-file-system "$work"
	if [ -n "${EXTRAS:-}" ]; then "$here/extras.sh" "$work" "$release"; else "$here/build-rootfs.sh" "$work" "$release"; fi
	touch "$work/rootfs.done"
fi
if [ "$kind" = vm ]; then
	need qemu-system-x86_64 qemu-system-x86
	if [ ! -e "$work/vm.done" ]; then
		need cpio cpio
		"$here/build-vm.sh" "$work"
		touch "$work/vm.done"
	fi
fi
exec 9>&-

[ $# != 0 ] || exit 0
top=$here/../..
files=(-f "$top/bin" -f "$top/.cache/tests" -f "$top/hack/systemd" -f "$here/suite.sh" -f "$here/kube.sh" -f "$here/cluster.sh" -f "$here/metrics.sh" -f "$here/steps.sh")
for set in ${TOOLS:-}; do files+=(-f "$("$here/tools.sh" "$set")"); done
[ -z "${BRING:-}" ] || files+=(-f "$BRING")
# The copy is because programs start slowly from the VM's shared folder.
# shellcheck disable=SC2016 # expanded in the guest
exec "$here/$kind-run.sh" "$work" "${files[@]}" sh -c 'cp -r */ ./*.sh /opt && cd /opt &&
	exec env TASKLET_TEST_BIN=/opt/bin TASKLET_TEST_UNITS=/opt/systemd TASKLET_TEST_TOOLS=/opt/tools-cri "$@"' - "$@"
