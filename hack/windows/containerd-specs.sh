#!/bin/bash
# Print the OCI specs that containerd's own code makes of e2e/windows/testdata/requests.json, one on each line.
# That code is private, so this calls it from a test in a copy of containerd, which runs under Wine.
# Usage: containerd-specs.sh >e2e/windows/testdata/containerd-specs.jsonl     (as root, from the top of the checkout)
set -euo pipefail
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r --no-preserve=mode "$(go list -m -f '{{.Dir}}' github.com/containerd/containerd/v2)" "$work/source"
sed -i '/^replace .* => \.\/api$/d' "$work/source/go.mod"
rm -rf "$work/source/vendor"
mkdir "$work/tests"
cp e2e/windows/testdata/requests.json "$work/tests/"

# print_specs DIRECTORY ROLE CALL
print_specs() {
	local package=${1##*/}
	sed -e "s/PACKAGE/$package/; s/ROLE/$2/; s|SPEC_OF|$3|" "$here/oracle.go.txt" >"$work/source/$1/oracle_test.go"
	GOOS=windows go -C "$work/source" test -c -mod=mod -vet=off -trimpath -o "$work/tests/" "./$1" >&2
	"$here/../testbed/wine-run.sh" "$work/tests" "$package.test.exe" -test.run PrintSpecs | grep '^{'
}

print_specs internal/cri/server container 'newTestCRIService().buildContainerSpec(currentPlatform, "@ID@", "@SANDBOX@", 0, namespace, "main", "@IMAGE@", container, pod, \&request.Image, nil, handler, nil)'
print_specs internal/cri/server/podsandbox sandbox 'newControllerService().sandboxContainerSpec("@SANDBOX@", pod, \&imagespec.ImageConfig{Entrypoint: []string{"app.exe", "-puppet", "sleep"}}, namespace, handler.PodAnnotations)'
