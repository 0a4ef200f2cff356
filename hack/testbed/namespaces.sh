# shellcheck shell=bash
# For private-run.sh and ns-run.sh: new namespaces, in cgroups beneath the caller's.

# Prints "TYPE CONTROLLERS DIRECTORY" for each cgroup that this process is in.
own_cgroups() {
	local controllers path target
	while IFS=: read -r _ controllers path; do
		if [ -z "$controllers" ]; then
			target=$(findmnt -nf -t cgroup2 -o TARGET) && echo "cgroup2 - $target${path%/}"
		else
			target=$(findmnt -nf -t cgroup -O "$controllers" -o TARGET) && echo "cgroup $controllers $target${path%/}"
		fi
	done </proc/self/cgroup
	return 0
}

# start_private DIR COMMAND...: runs COMMAND as PID 1, in the background, and sets
# guest to a PID to wait for. DIR/cgroups lists the caller's cgroups. At exit the
# guest is ended, and its cgroups and DIR are removed.
start_private() {
	private_dir=$1
	own_cgroups >"$private_dir/cgroups"
	guest=
	trap end_private EXIT
	trap 'exit 125' INT TERM
	(
		while read -r _ controllers parent; do
			dir=$parent/${private_dir##*/}
			mkdir "$dir"
			if [ "$controllers" = cpuset ]; then
				cat "$parent/cpuset.cpus" >"$dir/cpuset.cpus"
				cat "$parent/cpuset.mems" >"$dir/cpuset.mems"
			fi
			echo "$BASHPID" >"$dir/cgroup.procs"
		done <"$private_dir/cgroups"
		# unshare ignores SIGTERM while it waits, hence -k.
		exec timeout --foreground -k 0.2 "${LAB_TIMEOUT:-900}" \
			unshare --pid --mount --cgroup --net --uts --ipc --kill-child --mount-proc --propagation private "${@:2}"
	) </dev/null &
	guest=$!
}

end_private() {
	local parent dir
	if [ -n "$guest" ]; then kill "$guest" 2>/dev/null || :; wait || :; fi
	while read -r _ _ parent; do
		dir=$parent/${private_dir##*/}
		for _ in {1..100}; do
			[ -d "$dir" ] || break
			find "$dir" -depth -type d -delete 2>/dev/null || sleep 0.1
		done
		[ ! -d "$dir" ] || echo "could not remove $dir" >&2
	done <"$private_dir/cgroups"
	rm -rf --one-file-system "$private_dir"
}
