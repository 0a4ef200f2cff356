#!/bin/bash
# Unpack Debian's docker-registry and tinyproxy, and print the folder that has the two programs.
# They are not installed, since that would start each as a service.
# Needs apt lists. Environment: TASKLET_TESTBED, where they are kept.
set -euo pipefail
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/registry-$(sha256sum <"$0" | cut -c1-12)

if [ ! -e "$work/done" ]; then
	rm -rf "$work"
	mkdir -p "$work/debs" "$work/root"
	(cd "$work/debs" && apt-get -qq -o APT::Sandbox::User=root download docker-registry tinyproxy-bin >&2)
	for deb in "$work"/debs/*.deb; do dpkg-deb -x "$deb" "$work/root"; done
	rm -rf "$work/debs"
	touch "$work/done"
fi
echo "$work/root/usr/bin"
