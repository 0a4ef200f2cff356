#!/bin/bash
# Unpack Debian's Redis, nginx and PostgreSQL, with the libraries that this host lacks, and print
# the folder that has them. They are not installed, since that would start each as a service.
# Needs apt lists. Environment: TASKLET_TESTBED, where they are kept.
set -euo pipefail
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/services-$(sha256sum <"$0" | cut -c1-12)

if [ ! -e "$work/done" ]; then
	rm -rf "$work"
	mkdir -p "$work/debs/partial" "$work/root"
	postgres=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p')
	apt-get install -y -qq --download-only --reinstall --no-install-recommends -o Dir::Cache::archives="$work/debs" -o APT::Sandbox::User=root \
		redis-server redis-tools nginx "postgresql-$postgres" "postgresql-client-$postgres" >&2
	for deb in "$work"/debs/*.deb; do dpkg-deb -x "$deb" "$work/root"; done
	ln -s "usr/lib/postgresql/$postgres/bin" "$work/root/postgresql"
	rm -rf "$work/debs"
	touch "$work/done"
fi
echo "$work/root"
