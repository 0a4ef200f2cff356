#!/bin/bash
# Run a Windows program under Wine 10, in private namespaces and a throw-away
# prefix. Whatever it starts ends with it. Wine is fetched on first use.
# Usage: wine-run.sh DIR PROGRAM [ARG]...     (as root; DIR, which has PROGRAM, becomes C:\tests)
#        wine-run.sh --fetch
# Environment: TASKLET_TESTBED, where Wine is kept.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/wine-$(sha256sum <"$here/wine-build.sh" | cut -c1-12)

# in_root ROOT COMMAND...
in_root() {
	mount -t proc proc "$1/proc"
	mount --rbind /dev "$1/dev"
	env -i PATH=/usr/lib/wine:/usr/bin HOME=/root LANG=C.UTF-8 WINEPREFIX=/prefix WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= XDG_RUNTIME_DIR=/tmp \
		TASKLET_TEST_BIN='C:\tests' "$(command -v chroot)" "$@"
}

case ${1:?usage: wine-run.sh DIR PROGRAM [ARG]...} in
--make-prefix)
	in_root "$work/rootfs" sh -c 'wine64 wineboot -i && wineserver64 -w'
	;;
--inside)
	root=$LAB/root
	mkdir "$LAB"/{root,upper,work}
	mount -t overlay overlay -o "lowerdir=$work/rootfs,upperdir=$LAB/upper,workdir=$LAB/work" "$root"
	cp -r "$2" "$root/prefix/drive_c/tests"
	in_root "$root" wine64 "C:\\tests\\$3" "${@:4}"
	;;
*)
	if [ ! -e "$work/done" ]; then
		rm -rf --one-file-system "$work"
		"$here/wine-build.sh" "$work"
		"$here/private-run.sh" "$0" --make-prefix
		touch "$work/done"
	fi
	[ "$1" = --fetch ] || exec "$here/private-run.sh" "$0" --inside "$@"
	;;
esac
