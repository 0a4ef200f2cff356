#!/bin/bash
# Fetch all that a kind cluster needs where no registry of images is in reach, once,
# and print the folder that has it. Nothing is installed or started on the host.
# Usage: fetch.sh     (as root; needs Go, micromamba, mmdebstrap and apt lists)
# Environment: TASKLET_TESTBED, where it is kept.
set -euo pipefail
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/kind-$(sha256sum <"$0" | cut -c1-12)
kind=sigs.k8s.io/kind@v0.33.0
export GOBIN=$work/bin CGO_ENABLED=0 GOFLAGS='-trimpath -ldflags=-s'

kubernetes() { micromamba create -q -y -p "$work/kubernetes" -c conda-forge kubernetes-{server,node,client}=1.34 coredns; }

programs() (
	go install $kind
	cp -r --no-preserve=mode "$(go env GOMODCACHE)/$kind/images/base/files" kind-files
	go install github.com/containerd/containerd/v2/cmd/ctr@v2.4.2
	# conda-forge's etcd is 3.4, which lacks the flags and probes that kubeadm writes.
	mkdir programs && cd programs
	printf 'package main\nimport ("os"; "go.etcd.io/etcd/server/v3/etcdmain")\nfunc main() { etcdmain.Main(os.Args) }\n' >main.go
	go mod init etcd
	go get go.etcd.io/etcd/server/v3/etcdmain@v3.6.5
	go build -o "$GOBIN/etcd" .
)

# These packages, and whichever of their dependencies the host lacks, are only unpacked.
# podman.sh lays them over /usr in a private mount namespace.
engine() (
	mkdir engine && cd engine
	local wanted=(podman podman-docker conmon netavark aardvark-dns jq) missing
	mapfile -t missing < <(apt-get -s --no-install-recommends install "${wanted[@]}" runc iptables | awk '/^Inst/ {print $2}')
	apt-get -qq -o APT::Sandbox::User=root download "${wanted[@]}" "${missing[@]}"
	for deb in *.deb; do dpkg-deb -x "$deb" .; done
)

# The packages of kind's base image that matter here. Like that, this has no dbus.
root() {
	local suite mirror
	suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	# shellcheck disable=SC2016 # apt's own notation
	mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" 'Component: main' | sed -n 1p)
	mmdebstrap --mode=root --variant=essential --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
		--include=systemd,conntrack,iptables,iproute2,mount,kmod,procps,curl,jq,mawk,runc,containernetworking-plugins,busybox-static \
		"$suite" root "deb $mirror $suite main"
}

mkdir -p "$work"
cd "$work"
for part in kubernetes engine root programs; do
	[ ! -e $part.done ] || continue
	rm -rf --one-file-system $part
	$part >&2
	touch $part.done
done
echo "$work"
