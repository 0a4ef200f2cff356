#!/bin/bash
# Follow each guide in a fresh guest that has systemd. The commands that need Go or git run here, in the checkout that is given.
# Usage: guides.sh CHECKOUT [GUIDE]...     (readme.sh calls it, after `make`)
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=hack/testbed/steps.sh
. "$here/steps.sh"
builds='^(make|go|git)( |$)'

on_host() {
	local guide
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	cd "$1"
	shift
	[ $# != 0 ] || set -- service batch mesos troubleshooting upgrade
	mkdir "$work/guides"
	go build -o "$work/guides/" ./hack/guides
	for guide; do "$work/guides/guides" -only "$builds" "docs/guides/$guide.md"; done
	tar -c --format=posix --exclude .git --exclude .cache -f "$work/guides/checkout.tar" . # which keeps the times that make compares
	"$here/redis-image.sh" >"$work/guides/redis.tar"
	cp -r "$("$here/release.sh")" "$work/guides/release"
	cp "$(command -v make)" "$here"/{guides,steps}.sh "$work/guides/"
	for guide; do BRING=$work/guides "$here/guest.sh" ns guides/guides.sh --guest "$guide"; done
}

in_guest() {
	cp "$here/make" /usr/bin/
	mkdir /root/tasklet
	cd /root/tasklet
	tar -xf "$here/checkout.tar"
	make -s install
	[ "$1" != upgrade ] || cp "$here"/release/* /usr/local/bin/
	systemctl -q enable --now tasklet
	taskctl import "$here/redis.tar" >/dev/null # The guest reaches no registry.
	"$here/guides" -skip "$builds" "docs/guides/$1.md"
	say "PASS: $1"
}

if [ "${1:?usage: guides.sh CHECKOUT [GUIDE]...}" = --guest ]; then
	need_guest
	in_guest "$2"
else
	on_host "$@"
fi
