#!/bin/bash
# Build both targets of the Dockerfile with buildah, and run each. No registry is
# used: one Debian made here stands in for the Go, Debian and kind base images.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=hack/testbed/steps.sh
. "$here/steps.sh"
preloaded=registry.example/preloaded:v1

on_host() {
	base=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/images-$(sha256sum <"$here/build-rootfs.sh" | cut -c1-12)
	if [ ! -e "$base/done" ]; then
		rm -rf --one-file-system "$base"
		EXTRA_PACKAGES=apt,make,ca-certificates,tini,containerd "$here/build-rootfs.sh" "$base" 12
		: >"$base/rootfs/etc/apt/sources.list" # what the Dockerfile installs is there already
		touch "$base/done"
	fi
	cd "$here/../.."
	go mod download
	LAB_TIMEOUT=3600 "$here/private-run.sh" "$0" --build "$base/rootfs"
}

buildah() { command buildah --root "$LAB/storage" --runroot /run/buildah --storage-driver overlay "$@"; }

# build TARGET: prints the folder of its files.
build() {
	buildah bud --isolation chroot --layers --pull-never --target "$1" -t "$1" \
		--build-arg={GO,BASE,NODE}_IMAGE=localhost/base --build-arg VERSION=v0.0.0-image \
		-v "$(go env GOROOT):/usr/local/go:ro" -v "$(go env GOMODCACHE):/root/go/pkg/mod" -v "$(go env GOCACHE):/root/.cache/go-build" . >&2
	buildah mount "$(buildah from --pull-never "$1")"
}

# in_private BASE
in_private() {
	local draft root
	draft=$(buildah from scratch)
	buildah add -q "$draft" "$1" /
	buildah config --env PATH=/usr/local/go/bin:/usr/local/bin:/usr/sbin:/usr/bin --env GOPROXY=off "$draft"
	buildah commit -q "$draft" localhost/base

	root=$(build kind-node)
	mkdir "$LAB/node"
	cp -a "$root" "$LAB/node/rootfs"
	"$here/ns-run.sh" "$LAB/node" -f "$here/steps.sh" -f "$0" ./images.sh --node

	root=$(build daemon)
	mount -t proc proc "$root/proc"
	for dir in dev sys; do mount --rbind /$dir "$root/$dir"; done
	cp "$here"/{images,steps}.sh "$root/"
	# shellcheck disable=SC2046 # a list of words
	chroot "$root" /images.sh --daemon $(buildah inspect -t image -f '{{range .OCIv1.Config.Entrypoint}}{{.}} {{end}}' daemon)
}

# The kubelet is a stand-in that does nothing: this tries what comes before it.
in_node() {
	cd "$(mktemp -d)"
	expect 'tasklet starts at boot' enabled systemctl is-enabled tasklet
	expect 'containerd does not' disabled systemctl is-enabled containerd
	systemctl start containerd
	busybox_archive $preloaded | ctr --namespace k8s.io images import --digests --no-unpack -
	systemctl stop containerd
	printf '[Service]\nExecStart=/bin/sleep 3600\n' >/etc/systemd/system/kubelet.service
	systemctl daemon-reload
	systemctl start kubelet || { journalctl -n 30 -u kubelet -u tasklet --no-pager; false; }
	expect 'a preloaded image runs' hello taskctl run --pull never --image $preloaded -- echo hello
	expect 'containerd is stopped again' inactive systemctl is-active containerd
	say PASS
}

# in_daemon ENTRYPOINT...
in_daemon() {
	expect 'the image has its version' 'taskletd version v0.0.0-image' "$1" -s "${@:2}" --version
	"$1" -s "${@:2}" &
	await 'the daemon serves' taskctl node
	survives_a_crash
	kill $!
	wait $!
	say PASS
}

[ $# = 0 ] || need_guest
case ${1:-} in
--build) in_private "$2" ;;
--node) in_node ;;
--daemon) in_daemon "${@:2}" ;;
*) on_host ;;
esac
