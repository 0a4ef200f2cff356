#!/bin/bash
# Build Kubernetes's e2e suite and the programs of its images from their Go module, once, and print the folder that has them.
# Usage: fetch.sh     (as root; needs Go, mmdebstrap and apt lists)
# Environment: TASKLET_TESTBED, where they are kept.
set -euo pipefail
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/conformance-$(sha256sum <"$0" | cut -c1-12)
kubernetes=k8s.io/kubernetes version=1.34.3
export CGO_ENABLED=0 GOFLAGS='-trimpath -ldflags=-s'

programs() (
	mkdir programs && cd programs
	go mod init suite
	go mod download $kubernetes@v$version
	# Kubernetes's go.mod points at folders that its module leaves out. Each is a module of its own, at v0.
	awk '/=> .\/staging/ {print $1}' "$(go env GOMODCACHE)/$kubernetes@v$version/go.mod" | while read -r name; do
		go mod edit -replace "$name=$name@v0.${version#1.}"
	done
	go get -t $kubernetes/test/{e2e,images/agnhost}@v$version
	go build -mod=mod -o . github.com/onsi/ginkgo/v2/ginkgo $kubernetes/test/images/{agnhost,nonewprivs}
	go test -c -vet=off $kubernetes/test/e2e
)

# The files that every stand-in image starts from.
root() {
	local suite mirror
	suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	# shellcheck disable=SC2016 # apt's own notation
	mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" 'Component: main' | sed -n 1p)
	mmdebstrap --mode=root --variant=essential --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
		--include=busybox,curl,netcat-openbsd,iproute2 "$suite" root "deb $mirror $suite main"
}

mkdir -p "$work"
cd "$work"
for part in root programs; do
	[ ! -e $part.done ] || continue
	rm -rf --one-file-system $part
	$part >&2
	touch $part.done
done
echo "$work"
