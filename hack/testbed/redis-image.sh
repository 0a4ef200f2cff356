#!/bin/bash
# Print an archive of Debian's Redis and busybox, which stands in for the image redis:7 where no registry is in reach.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=hack/testbed/steps.sh
. "$here/steps.sh"
services=$("$here/services.sh")
BUSYBOX=$("$here/tools.sh" cri)/busybox
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

mkdir -p image/layer/{bin,data}
for program in redis-server redis-cli; do
	cp -L "$services/usr/bin/$program" image/layer/bin/
	LD_LIBRARY_PATH=$(echo "$services"/usr/lib/*-linux-gnu) ldd "$services/usr/bin/$program" | grep -o '/[^ ]*' | while read -r library; do
		install -D "$library" "image/layer${library#"$services"}"
	done
done
busybox_archive redis:7
