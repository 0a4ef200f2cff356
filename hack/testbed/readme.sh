#!/bin/bash
# Commit this tree to a new repository, clone that by its URL, and run the commands of
# the README there: those with sudo in a guest that has systemd and no Go, the rest here.
# Then follow the guides, or only those that $GUIDES names.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=hack/testbed/steps.sh
. "$here/steps.sh"

# commands: the lines of the README's sh blocks.
commands() { awk '/^```/ { inside = $0 == "```sh"; next } inside' README.md; }

run() {
	say "\$ $1"
	bash -eo pipefail -c "$1" </dev/null
}

on_host() {
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	git init -q --bare -b main "$work/origin"
	local origin=(git -C "$here/../.." --git-dir "$work/origin" --work-tree . -c user.name=test -c user.email=test@localhost)
	"${origin[@]}" add -A
	"${origin[@]}" commit -q --no-verify --no-gpg-sign -m test
	git clone -q "file://$work/origin" "$work/clone"
	cd "$work/clone"
	unset MAKEFLAGS MAKELEVEL VERSION PREFIX

	make -s install PREFIX="$work/my prefix"
	for program in "$work/my prefix"/bin/*; do
		expect "${program##*/} has its version" "${program##*/} version $(git describe --tags --always)" "$program" --version
	done
	expect 'the service names the prefix' 1 grep -cF "ExecStart=\"$work/my prefix/bin/taskletd\"" "$work/my prefix/lib/systemd/system/tasklet.service"
	make -s uninstall PREFIX="$work/my prefix"
	expect 'uninstall leaves no file' '' find "$work/my prefix" -type f

	# The test suite and the demo have their own steps in CI.
	mapfile -t lines < <(commands | grep -v '^sudo \|^make \(test\|demo\)\b')
	for line in "${lines[@]}"; do run "$line"; done
	mkdir "$work/readme"
	tar -c --format=posix -f "$work/readme/clone.tar" . # which keeps the times that make compares
	cp "$(command -v make)" "$here"/{readme,steps}.sh "$work/readme/"
	BRING=$work/readme "$here/guest.sh" ns readme/readme.sh --guest
	# shellcheck disable=SC2086 # a list of words
	"$here/guides.sh" "$work/clone" ${GUIDES:-}
}

in_guest() {
	cp "$here/make" /usr/bin/
	mkdir /root/clone
	tar -C /root/clone -xf "$here/clone.tar"
	cd /root/clone
	mapfile -t lines < <(commands | grep '^sudo ')
	[ ${#lines[@]} -gt 5 ]
	for line in "${lines[@]}"; do
		# The guest reaches no registry.
		[[ $line != *'--image busybox'* ]] || (cd "$(mktemp -d)" && busybox_archive busybox:latest | taskctl import -)
		run "$line"
	done
	expect "the task of the README has outlived its daemon" TASK_RUNNING task nap state
	cd /
	rm -r /root/clone
	survives_a_crash
	say PASS
}

if [ "${1:-}" = --guest ]; then
	need_guest
	in_guest
else
	on_host
fi
