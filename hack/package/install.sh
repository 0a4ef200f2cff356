#!/bin/bash
# Lay out the programs, service files, man pages and completions for a prefix.
# Usage: install.sh PROGRAMS PREFIX [DESTDIR]     (from the top of the checkout, after `make build`)
set -euo pipefail
bin=$1 prefix=$(realpath -ms "${2/#\~/$HOME}")
top=${3:-}$prefix
daemons=(taskletd tasklet-keeper tasklet-mesos)
umask 022
mkdir -p "$top/bin" "$top/lib/systemd/system"

# Renaming keeps a program whole for a daemon that starts it meanwhile.
for name in taskctl "${daemons[@]}"; do
	install -m 755 "$bin/$name" "$top/bin/.$name.new"
	mv "$top/bin/.$name.new" "$top/bin/$name"
done

for unit in hack/systemd/*; do
	while IFS= read -r line; do
		if [[ $line =~ ^(Exec[A-Za-z]*)=/usr/local/bin/([^ ]*)(.*) ]]; then
			line="${BASH_REMATCH[1]}=\"${prefix//%/%%}/bin/${BASH_REMATCH[2]}\"${BASH_REMATCH[3]}"
		fi
		printf '%s\n' "$line"
	done <"$unit" >"$top/lib/systemd/system/${unit##*/}"
done

# The rest is made by the programs in bin/, which run here even if PROGRAMS do not.
share=$top/share
mkdir -p "$share"/{man/man1,man/man8,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
bin/taskctl completion bash >"$share/bash-completion/completions/taskctl"
bin/taskctl completion zsh >"$share/zsh/site-functions/_taskctl"
bin/taskctl completion fish >"$share/fish/vendor_completions.d/taskctl.fish"
bin/taskctl man "$share/man/man1"
# A daemon's page is made of its --help, which keeps the code for man pages out of its memory.
for name in "${daemons[@]}"; do
	"bin/$name" --help | awk -v name="$name" -v version="$("bin/$name" --version)" -f hack/package/help-to-man.awk >"$share/man/man8/$name.8"
done
