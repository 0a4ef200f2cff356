#!/bin/bash
# Build the Debian 13 root filesystem with Wine 10 that wine-run.sh enters. Go's
# programs do not start under Debian 12's Wine 8.
# Usage: wine-build.sh WORKDIR     (as root; needs mmdebstrap and apt lists)
set -euo pipefail
root=$(realpath -m "${1:?usage: wine-build.sh WORKDIR}")/rootfs
mkdir -p "${root%/*}"
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016 # $(...) is apt's field syntax
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" 'Component: main' | sed -n 1p)

# Only unpacking is several times quicker, and Wine needs just one install script.
# shellcheck disable=SC2016 # expanded by mmdebstrap's hook
mmdebstrap --mode=root --variant=extract --include=base-files,dash,bash,coreutils,sed,grep,libc-bin,wine,wine64 --skip=essential/unlink \
	--extract-hook='dpkg-deb --ctrl-tarfile "$1"/var/cache/apt/archives/libwine_*.deb | tar -xO ./postinst >"$1/libwine.postinst"' \
	trixie "$root" "deb $mirror trixie main"
rm -rf "$root"/var/cache/apt/archives/*.deb
chroot "$root" sh /libwine.postinst configure
