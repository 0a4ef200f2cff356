#!/bin/bash
# Run a command with the podman that fetch.sh has unpacked. Its images and containers end with private-run.sh.
# Usage: private-run.sh podman.sh WORK COMMAND [ARG]...
set -euo pipefail
: "${LAB:?run me inside private-run.sh}"
work=$1
shift

# The unpacked packages are laid over the host's files. What is written there stays in $LAB.
for dir in usr etc; do
	mkdir -p "$LAB/cover/$dir"/{upper,work}
	mount -t overlay overlay -o "lowerdir=$work/engine/$dir:/$dir,upperdir=$LAB/cover/$dir/upper,workdir=$LAB/cover/$dir/work" /$dir
done
mount -t tmpfs tmpfs /dev/shm # for podman's locks
mkdir -p /lib/modules         # which kind mounts
# The name server is an address of our own. Given none, or one on loopback, podman names public servers.
ip address add 10.77.0.53/32 dev lo
rm -f /etc/resolv.conf
echo 'nameserver 10.77.0.53' >/etc/resolv.conf
touch /etc/containers/nodocker

# The store is in /var/lib, which private-run.sh keeps in $LAB.
printf '[storage]\ndriver = "overlay"\ngraphroot = "/var/lib/containers"\nrunroot = "/run/containers"\n' >/etc/containers/storage.conf
cat >/etc/containers/containers.conf <<END
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=$(ulimit -Hu):$(ulimit -Hu)"] # Raising them needs CAP_SYS_RESOURCE.
pids_limit = 0
log_driver = "k8s-file"
[network]
network_backend = "netavark"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
image_copy_tmp_dir = "$LAB"
END
export PATH=$work/bin:/usr/sbin:/usr/bin:$PATH
exec "$@"
