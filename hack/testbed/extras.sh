#!/bin/bash
# Do as build-rootfs.sh, and add CRIU and Debian's SELinux policy. The VM boots permissive, and the tests turn enforcement on.
# Usage: extras.sh WORKDIR 13     (guest.sh calls it)
set -euo pipefail
here=$(dirname "$(realpath "$0")")
EXTRA_PACKAGES=criu,libcriu2,checkpointctl,selinux-policy-default "$here/build-rootfs.sh" "$@"
root=$1/rootfs
cp "$here/../selinux/tasklet.cil" "$root/tmp/"
chroot "$root" semodule --noreload --install /tmp/tasklet.cil
# This only writes attributes of the guest's files, which go into its disk image.
chroot "$root" setfiles -F -m /etc/selinux/default/contexts/files/file_contexts /
