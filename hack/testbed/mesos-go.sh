#!/bin/bash
# Build the scheduler and executor of the Mesos tests on Debian's mesos-go, once, and print the program's path.
# Needs Go and apt lists. Environment: TASKLET_TESTBED, where it is kept.
set -euo pipefail
source=$(dirname "$(realpath "$0")")/../../e2e/mesos/testdata/mesosgo
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/mesos-go-$(cat "$0" "$source"/* | sha256sum | cut -c1-12)

if [ ! -e "$work/done" ]; then
	rm -rf "$work"
	mkdir -p "$work"
	cd "$work"
	apt-get -qq -o APT::Sandbox::User=root download \
		golang-github-mesos-mesos-go-dev golang-github-gogo-protobuf-dev golang-github-pquerna-ffjson-dev >&2
	for deb in ./*.deb; do dpkg-deb -x "$deb" root; done
	GO111MODULE=off CGO_ENABLED=0 GOPATH=$work/root/usr/share/gocode go build -o mesosgo "$source"/*.go >&2
	rm -r root ./*.deb
	touch "done"
fi
echo "$work/mesosgo"
