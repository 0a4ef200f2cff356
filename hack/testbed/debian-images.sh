#!/bin/bash
# Build images of Debian's PostgreSQL, nginx and Python with buildah, once, and print the folder
# that has them: an OCI layout with the tags postgres, nginx and python.
# Usage: debian-images.sh     (as root; needs mmdebstrap, buildah and apt lists)
# Environment: TASKLET_TESTBED, where they are kept.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
work=${TASKLET_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/tasklet-testbed}/debian-images-$(sha256sum <"$0" | cut -c1-12)
declare -A packages=([postgres]=postgresql [nginx]='nginx libcap2-bin' [python]='python3 python3-pip python3-django python3-sympy')

# The build has no network, so each image's packages are fetched with the base.
fetch() {
	local suite mirror name hooks=()
	suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	# shellcheck disable=SC2016 # $(...) is apt's field syntax
	mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" 'Component: main' | sed -n 1p)
	for name in "${!packages[@]}"; do
		mkdir -p "$work/context/$name/partial"
		hooks+=(--customize-hook "APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG apt-get install -y -qq --download-only \
			-o Dir::Cache::archives=$work/context/$name -o APT::Sandbox::User=root ${packages[$name]}")
	done
	mmdebstrap --quiet --mode=root --variant=apt --dpkgopt=force-unsafe-io "${hooks[@]}" "$suite" "$work/context/base.tar" "deb $mirror $suite main"
}

buildah() { command buildah --root "$LAB/storage" --runroot /run/buildah --storage-driver overlay "$@"; }

build() {
	cat >"$work/context/Containerfile" <<'FILE'
FROM scratch AS base
ADD base.tar /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive
RUN printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d

FROM base AS postgres
RUN apt-get install -y -qq /debs/postgres/*.deb
RUN ln -s /usr/lib/postgresql/*/bin/* /usr/local/bin/ && rm -r /var/lib/postgresql/* /usr/share/doc && \
	install -d -o postgres -g postgres -m 700 /var/lib/postgresql/data
ENV PGDATA=/var/lib/postgresql/data
VOLUME /var/lib/postgresql/data
USER postgres:postgres
STOPSIGNAL SIGINT
CMD ["sh", "-c", "initdb --no-sync --auth trust && exec postgres"]

FROM base AS nginx
RUN apt-get install -y -qq /debs/nginx/*.deb
RUN setcap cap_net_bind_service+ep /usr/sbin/nginx && rm -r /var/www && mkdir -p /var/www/html && echo served >/var/www/html/index.html
STOPSIGNAL SIGQUIT
CMD ["nginx", "-g", "daemon off;"]

FROM base AS python
RUN apt-get install -y -qq /debs/python/*.deb
WORKDIR /app
USER 999:999
CMD ["python3", "-m", "http.server", "8000"]
FILE
	local name
	for name in "${!packages[@]}"; do
		buildah bud --isolation chroot --layers --pull-never --target "$name" -t "$name" -v "$work/context:/debs:ro" "$work/context"
		buildah push -q "$name" "oci:$work/layout:$name"
	done
}

if [ "${1:-}" = --build ]; then
	build
	exit
fi
if [ ! -e "$work/done" ]; then
	rm -rf --one-file-system "$work"
	fetch >&2
	LAB_TIMEOUT=3600 "$here/private-run.sh" "$here/debian-images.sh" --build >&2
	rm -rf "$work/context"
	touch "$work/done"
fi
echo "$work/layout"
