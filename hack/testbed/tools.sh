#!/bin/bash
# Fetch the programs that a suite needs, once, and print the folder that has them.
# Usage: tools.sh cri|kube     (needs Go, micromamba and apt lists)
# Environment: TASKLET_TESTBED, where they are kept.
set -euo pipefail
set=${1:?usage: tools.sh cri|kube}
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/tools-$set-$(sha256sum <"$0" | cut -c1-12)
bin=$work/tools-$set

conda() { micromamba create -q -y -p "$work/conda" -c conda-forge "$@"; }

# The two packages conflict, so neither is installed.
busybox() {
	apt-get -qq -o APT::Sandbox::User=root download "$1"
	dpkg-deb --fsys-tarfile "$1"_*.deb | tar -xO --wildcards '*/bin/busybox' >"$bin/$2"
	chmod +x "$bin/$2"
}

cri() {
	conda crun=1.27
	# With its libraries and a script that finds them, it runs in a guest too.
	mkdir "$bin/crun.d"
	cp "$work/conda/bin/crun" "$bin/crun.d/"
	ldd "$work/conda/bin/crun" | awk -v own="$work" 'index($3, own) == 1 {print $3}' | xargs -r cp -L -t "$bin/crun.d"
	# shellcheck disable=SC2016 # expanded by the script
	printf '#!/bin/sh\nLD_LIBRARY_PATH=$0.d exec "$0.d/crun" "$@"\n' >"$bin/crun"
	chmod +x "$bin/crun"
	busybox busybox-static busybox
	busybox busybox busybox-dynamic
	go mod init tools
	go get -t sigs.k8s.io/cri-tools/cmd/{critest,crictl}@v1.37.0
	CGO_ENABLED=0 go test -c -vet=off -ldflags=-s -o "$bin/critest" sigs.k8s.io/cri-tools/cmd/critest
	CGO_ENABLED=0 go build -ldflags=-s -o "$bin/crictl" sigs.k8s.io/cri-tools/cmd/crictl
}

kube() {
	conda kubernetes-{server,node,client}=1.34 etcd
	cp -L "$work"/conda/bin/{etcd,kube-apiserver,kube-scheduler,kubelet,kubectl} "$bin/"
}

if [ ! -e "$work/done" ]; then
	rm -rf "$work"
	mkdir -p "$bin"
	cd "$work"
	"$set" >&2
	rm -rf conda
	touch "$work/done"
fi
echo "$bin"
