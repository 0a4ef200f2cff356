#!/bin/bash
# Print the manual's page of commands and flags, from the --help of the programs in a directory.
# Usage: commands-page.sh PROGRAMS
set -euo pipefail
PATH=$(realpath "$1"):$PATH

# section LEVEL COMMAND...: the command's help, and then that of each command beneath it.
section() {
	local help name
	help=$("${@:2}" --help)
	printf '\n%s %s\n\n```text\n' "$1" "${*:2}"
	sed -E '/^Global Flags:/,$d; /^Use ".*--help" for/d; /-h, --help/d; s/\[=true\|false\]/             /' <<<"$help" |
		sed -z 's/\n*\(Flags:\n*\)\?$/\n/'
	echo '```'
	awk '/^[A-Z].*:$/ { lists = $0 !~ /^(Usage|Aliases|Examples|Flags|Global Flags|Additional Commands):/; next } lists && /^  [a-z]/ { print $1 }' <<<"$help" |
		while read -r name; do section '###' "${@:2}" "$name"; done
}

cat <<'END'
# Commands and flags

This page is generated from the programs' `--help` by `make generate`. Every command of taskctl also takes the flags of `taskctl` itself.
[taskctl](taskctl.md) and [the configuration](configuration.md) explain the details.
END
for program in taskctl taskletd tasklet-mesos; do section '##' $program; done
