#!/bin/bash
# Remove the files that install.sh has laid out. Tasks, data and settings stay.
# Usage: uninstall.sh PREFIX [DESTDIR]
set -euo pipefail
top=${2:-}$(realpath -ms "${1/#\~/$HOME}")
rm -f "$top"/bin/{taskctl,taskletd,tasklet-keeper,tasklet-mesos} \
	"$top"/lib/systemd/system/tasklet.{service,socket} \
	"$top"/share/man/man1/taskctl{,-*}.1 \
	"$top"/share/man/man8/{taskletd,tasklet-keeper,tasklet-mesos}.8 \
	"$top"/share/{bash-completion/completions/taskctl,zsh/site-functions/_taskctl,fish/vendor_completions.d/taskctl.fish}
