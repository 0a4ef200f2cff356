#!/bin/bash
# Build the archives and packages of a release, and their checksums.
# Usage: dist.sh OUT VERSION OS/ARCH...     (from the top of the checkout; `make dist` does)
set -euo pipefail
out=$1 version=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# dpkg must see each later commit as newer, and a candidate as older than its release.
deb_version() {
	if [[ $version =~ ^v?[0-9]+\. ]]; then
		sed -E 's/^v//; s/-([0-9]+)-g/+\1.g/; s/-dirty/+dirty/; s/-/~/g' <<<"$version"
	else
		echo "0.0.0+$(git rev-list --count HEAD 2>/dev/null || echo 0).${version//-/+}"
	fi
}

# stage PROGRAMS PREFIX DESTDIR
stage() {
	hack/package/install.sh "$1" "$2" "$3"
	gzip -9n "$3$2"/share/man/*/*
	manual "$3$2/share/doc/tasklet"
}

manual() {
	mkdir -p "$1"
	cp -r README.md CHANGELOG.md CONTRIBUTING.md docs "$1"
	chmod -R u=rwX,go=rX "$1"
}

# linux ARCH NAME
linux() {
	local stage=$work/stage-$1
	stage "$work/$2" /usr/local "$stage"
	tar -C "$stage/usr/local" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		--transform "s,^,$2/,S" -czf "$out/$2.tar.gz" bin lib share
	rm -r "$stage"
	stage "$work/$2" /usr "$stage"
	mv "$stage"/usr/share/zsh/{site-functions,vendor-completions}
	STAGE=$stage DEB_ARCH=$1 DEB_VERSION=$(deb_version) \
		go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.47.0 package -f hack/package/nfpm.yaml -p deb -t "$out"
}

# windows ARCH NAME
windows() {
	manual "$work/$2"
	find "$work/$2" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	(cd "$work" && find "$2" | sort | TZ=UTC zip -qX -@ -) >"$out/$2.zip"
}

[[ ${*:3} != *windows* ]] || command -v zip >/dev/null || { echo "dist.sh: install zip, or leave Windows out of TARGETS" >&2; exit 1; }
mkdir -p "$out"
rm -f "$out"/tasklet_* "$out/SHA256SUMS"
for target in "${@:3}"; do
	os=${target%/*} arch=${target#*/}
	name=tasklet_${version#v}_${os}_$arch
	GOOS=$os GOARCH=$arch make -s build BIN="$work/$name" VERSION="$version" LINK_FLAGS='-s -w'
	"$os" "$arch" "$name"
done
(cd "$out" && sha256sum tasklet_* | tee SHA256SUMS)
