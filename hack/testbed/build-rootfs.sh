#!/bin/bash
# Build the Debian root filesystem that vm-run.sh and ns-run.sh boot.
# Usage: build-rootfs.sh WORKDIR 12|13     (as root; needs mmdebstrap and apt lists)
# Result: WORKDIR/rootfs. EXTRA_PACKAGES=a,b adds packages.
set -euo pipefail
work=$(realpath -m "${1:?usage: build-rootfs.sh WORKDIR 12|13}")
root=$work/rootfs
[ ! -e "$root" ] || { echo "$root exists already" >&2; exit 1; }
mkdir -p "$work"

case ${2:-} in
12) suite=bookworm runtimes=runc ;;
13) suite=trixie runtimes=runc,crun ;;
*) echo "there are guests of Debian 12 and 13, not '${2:-}'" >&2; exit 1 ;;
esac

# The same mirror as the host.
own=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016 # $(...) is apt's field syntax
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $own" 'Component: main' | sed -n 1p)
[ -n "$mirror" ] || { echo "apt knows no mirror for $own; run apt-get update" >&2; exit 1; }
echo "deb $mirror $suite main" >"$work/sources.list"

packages=systemd,systemd-sysv,dbus,udev,kmod,procps,attr,iproute2,busybox-static
packages+=,$runtimes,containernetworking-plugins,iptables,apparmor,sudo,openssl,e2fsprogs,xfsprogs
packages+=${EXTRA_PACKAGES:+,$EXTRA_PACKAGES}
mmdebstrap --mode=root --variant=essential --include="$packages" \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io \
	"$suite" "$root" "$work/sources.list"

echo lab >"$root/etc/hostname"
echo '127.0.0.1 localhost lab' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
# Nothing here may configure the kernel: under ns-run.sh it is the host's.
for unit in systemd-binfmt.service proc-sys-fs-binfmt_misc.{mount,automount} \
	systemd-{sysctl,modules-load,random-seed,pstore,udevd,udev-trigger}.service \
	systemd-udevd-{control,kernel}.socket systemd-journald-audit.socket modprobe@.service apparmor.service \
	sys-kernel-{config,debug,tracing}.mount sys-fs-fuse-connections.mount dev-hugepages.mount; do
	ln -sf /dev/null "$root/etc/systemd/system/$unit"
done
printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\n' >"$root/etc/systemd/journald.conf"

# Booting into lab.target runs /lab/command, records the result and powers off.
cat >"$root/etc/systemd/system/lab.target" <<'UNIT'
[Unit]
Requires=basic.target lab.service
Wants=dbus.service
UNIT
cat >"$root/etc/systemd/system/lab.service" <<'UNIT'
[Unit]
After=basic.target dbus.service
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
WorkingDirectory=/lab
Environment=HOME=/root TMPDIR=/var/tmp TASKLET_TEST_PRIVATE=1
TasksMax=infinity
OOMPolicy=continue
ExecStart=/bin/sh -c 'bash /lab/command >/lab/output 2>&1; echo $$? >/lab/status; sync -f /lab'
UNIT
mkdir "$root/lab"
