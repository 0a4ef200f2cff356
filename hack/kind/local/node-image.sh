#!/bin/bash
# Make a stand-in for kind's node image, with Kubernetes's images preloaded in containerd's store as kind does it.
# Usage: private-run.sh node-image.sh WORK TAR TOOL...     (WORK is fetch.sh's; the TOOLs are containerd, its shim and crictl)
set -euo pipefail
: "${LAB:?run me inside private-run.sh}"
here=$(dirname "$(realpath "$0")") work=$1 tar=$2
kube=$work/kubernetes/bin root=$LAB/root
export CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1 PATH=$root/usr/local/bin:$PATH
version=$("$kube/kubeadm" version -o short)
cp -a "$work/root" "$root"
cd "$root"
jq() { chroot "$root" jq "$@"; }

# kind's own files, and what its base Dockerfile does with them.
cp -r "$work"/kind-files/* .
chmod +x usr/local/bin/* kind/bin/*
rm -f {lib/systemd/system/{multi-user,local-fs,basic}.target,etc/systemd/system/*}.wants/* lib/systemd/system/sysinit.target.wants/systemd-tmpfiles-setup.service
echo ReadKMsg=no >>etc/systemd/journald.conf
ln -s /lib/systemd/systemd sbin/init
mkdir -p etc/kubernetes/manifests kind/manifests opt/cni/bin
cp "$kube"/{kubeadm,kubelet,kubectl} usr/bin/
cp "$work/bin/ctr" "${@:3}" usr/local/bin/
cp usr/lib/cni/{host-local,loopback,ptp,portmap} opt/cni/bin/
rm -r usr/lib/cni
ctr oci spec | jq 'del(.process.rlimits)' >etc/containerd/cri-base.json
printf %s "$version" >kind/version
systemctl -q --root . enable kubelet containerd undo-mount-hacks

# A node leaves the host's kernel alone, and asks for nothing that needs CAP_SYS_RESOURCE.
install "$here/guarded-entrypoint" usr/local/bin/
systemctl -q --root . mask systemd-{binfmt,modules-load,random-seed,pstore}.service systemd-journald-audit.socket \
	proc-sys-fs-binfmt_misc.automount sys-kernel-{config,debug,tracing}.mount sys-fs-fuse-connections.mount dev-hugepages.mount
sed -i 's/restrict_oom_score_adj = false/restrict_oom_score_adj = true/' etc/containerd/config.toml

# image NAME CONFIG FILE...: busybox, and each FILE. One that is relative comes from the root, with its libraries.
image() {
	local dir file lib
	dir=$(mktemp -d -p "$LAB")
	mkdir -p "$dir"/fs/{bin,run,usr/local/bin} && mkdir -m 1777 "$dir/fs/tmp"
	cp -L --parents bin/busybox lib64/ld-* "$dir/fs" # conda-forge's programs need the loader, though no library.
	for file in $(bin/busybox --list | grep -vx busybox); do ln -s busybox "$dir/fs/bin/$file"; done
	for file in "${@:3}"; do
		case $file in
		/*) cp "$file" "$dir/fs/usr/local/bin/" ;;
		*) for lib in "$file" $(chroot . ldd "/$file" | grep -o ' /[^ ]*\|/lib64/[^ ]*'); do cp -L --parents "./$lib" "$dir/fs"; done ;;
		esac
	done
	tar -C "$dir/fs" -cf "$dir/layer.tar" .
	# shellcheck disable=SC2016 # jq's own variables
	jq -n --argjson config "$2" --arg id "sha256:$(sha256sum <"$dir/layer.tar" | cut -c1-64)" --arg arch "$(dpkg --print-architecture)" \
		'{architecture: $arch, os: "linux", rootfs: {type: "layers", diff_ids: [$id]},
		  config: ({Env: ["PATH=/usr/local/bin:/usr/sbin:/bin"]} + $config)}' >"$dir/config.json"
	echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >"$dir/manifest.json"
	tar -C "$dir" -c manifest.json config.json layer.tar | ctr -n k8s.io images import --local --all-platforms --no-unpack --digests - >/dev/null
	rm -r "$dir"
}
named() { "$kube/kubeadm" config images list --kubernetes-version "$version" 2>/dev/null | grep "/$1:"; }

printf 'version = 3\ndisabled_plugins = ["io.containerd.internal.v1.opt"]\n' >"$LAB/containerd.toml" # That plugin writes to the host's /opt.
containerd --config "$LAB/containerd.toml" --root "$root/var/lib/containerd" >"$LAB/containerd.log" 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
for name in kube-{apiserver,controller-manager,scheduler}; do image "$(named "$name")" '{}' "$kube/$name"; done
image "$(named etcd)" '{}' "$work/bin/etcd"

# Under podman, kind's entry point picks the legacy iptables.
mkdir "$LAB/scripts"
for name in ip{,6}tables{,-save,-restore}; do
	printf '#!/bin/sh\nexec xtables-legacy-multi %s "$@"\n' "$name" | install /dev/stdin "$LAB/scripts/$name"
done
image "$(named kube-proxy)" '{}' "$kube/kube-proxy" "$LAB"/scripts/* usr/sbin/xtables-legacy-multi \
	usr/lib/*/xtables/lib{xt_{standard,tcp,udp,comment,conntrack,mark,MARK,addrtype,statistic,recent,nfacct,NAT,DNAT,SNAT,MASQUERADE},ip*t_REJECT}*.so

# conda-forge's CoreDNS 1.8 does not know the cache's "disable".
# shellcheck disable=SC2016 # expanded by the script
printf '#!/bin/sh\ngrep -vw disable "$2" >/dev/shm/Corefile\nexec coredns -conf /dev/shm/Corefile\n' | install /dev/stdin "$LAB/scripts/dns"
image "$(named coredns)" '{"Entrypoint": ["dns"], "User": "65532:65532"}' "$kube/coredns" "$LAB/scripts/dns"
image "$(sed -n 's/.*sandbox_image = "\(.*\)"/\1/p' etc/containerd/config.toml)" '{"Entrypoint": ["sleep", "2147483647"]}'
kill $! && wait

sed "s|IMAGE|$(named kube-proxy)|" "$here/cni.yaml" >kind/manifests/default-cni.yaml
tar -cf "$tar.draft" .
mv "$tar.draft" "$tar"
