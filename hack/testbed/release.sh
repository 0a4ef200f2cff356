#!/bin/bash
# Build the last release from this repository's history, once, and print the folder of its programs.
# Environment: TASKLET_TESTBED, where they are kept.
set -euo pipefail
release=eab9840f050319e2f8c01ee43ce07ef240243fbf
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/release-$release

if [ ! -e "$work/done" ]; then
	rm -rf "$work"
	mkdir -p "$work/source"
	git -C "$(dirname "$(realpath "$0")")/../.." archive $release | tar -x -C "$work/source"
	make -C "$work/source" build BIN="$work/bin" VERSION=release >&2
	rm -rf "$work/source"
	touch "$work/done"
fi
echo "$work/bin"
