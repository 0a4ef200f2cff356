#!/bin/bash
# Build the Dockerfile's kind-node target, run e2e.sh on it, and follow the guide to Kubernetes.
# ONLY=cluster leaves out the guide, and ONLY=guide leaves out e2e.sh.
# With ONLY=conformance or ONLY=bench, conformance/run.sh or bench.sh takes the place of both.
# Usage: run.sh VERSION [docker|podman]     (from the top of the checkout, after `make build`)
# With an engine it uses the host's, and kind's published image. Without one it needs no registry
# of images: it runs podman in private namespaces, on a stand-in for that image (local/).
set -euo pipefail
here=$(dirname "$(realpath "$0")")
testbed=$here/../testbed
image=localhost/tasklet-node

follow_guide() { .cache/kind/guides docs/guides/kubernetes.md; }

with_hosts_engine() {
	GOBIN=$PWD/.cache/kind go install sigs.k8s.io/kind@v0.33.0
	PATH=$PWD/.cache/kind:$PATH
	"$2" build --target kind-node --build-arg VERSION="$1" -t $image .
	"$here/e2e.sh" "$2" $image
	[ "$2" != docker ] || follow_guide
}

with_own_engine() {
	local work tar peer
	work=$("$here/local/fetch.sh")
	tar=$work/node-$(cat "$here"/local/{*.sh,*.yaml,guarded-entrypoint} | sha256sum | cut -c1-12).tar
	if [ ! -e "$tar" ]; then
		rm -f "$work"/node-*.tar*
		peer=$("$testbed/peer.sh")
		"$testbed/private-run.sh" "$here/local/node-image.sh" "$work" "$tar" \
			"$peer"/bin/containerd{,-shim-runc-v2} "$("$testbed/tools.sh" cri)/crictl"
	fi
	BUSYBOX=$work/root/bin/busybox LAB_TIMEOUT=${LAB_TIMEOUT:-2400} "$testbed/private-run.sh" "$here/local/podman.sh" "$work" \
		"$0" --inside "$tar" "$work/kubernetes/bin/kubectl"
}

# The programs in bin/ stand in for the Dockerfile's build stage, which would need Go's image.
inside() {
	podman import -q -c 'ENV container=docker' -c 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin' -c 'STOPSIGNAL SIGRTMIN+3' \
		-c 'ENTRYPOINT ["/usr/local/bin/guarded-entrypoint", "/sbin/init"]' "$1" localhost/kind-node
	hack/package/install.sh bin /usr/local "$LAB/build/out"
	export PATH=$here/local/bin:$PATH KIND_EXPERIMENTAL_PROVIDER=podman KUBECONFIG=$LAB/kubeconfig
	[ "${ONLY:-}" = guide ] || docker build --target kind-node -t $image .
	case ${ONLY:-} in
	cluster) "$here/e2e.sh" podman $image ;;
	guide) follow_guide ;;
	conformance) "$here/conformance/run.sh" localhost/kind-node $image "$2" ;;
	bench) "$here/bench.sh" localhost/kind-node $image ;;
	*) "$here/e2e.sh" podman $image && follow_guide ;;
	esac
}

if [ "${1:?usage: run.sh VERSION [docker|podman]}" = --inside ]; then
	inside "$2" "$3"
	exit
fi
go build -o .cache/kind/ ./hack/guides
if [ -n "${2:-}" ]; then
	with_hosts_engine "$@"
else
	with_own_engine
fi
