#!/bin/bash
# Measure which statements the unit and e2e tests run, and merge the two.
# It leaves unit.out, e2e.out, merged.out and merged.html in .cache/cover.
# docs/internals/testing.md says what is not counted.
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0
out=$PWD/.cache/cover
rm -rf "$out"
mkdir -p "$out"/{bin,unit,e2e/exited}
chmod 1777 "$out"/e2e{,/exited} # Some tests run the programs as other users.

# The product is what the programs are made of, but for generated code.
product=$(go list -deps ./cmd/... | grep '^tasklet/' | grep -v '/v1$' | paste -sd,)
cover=(-cover -covermode=atomic "-coverpkg=$product")
go build "${cover[@]}" -tags cover -ldflags "-X tasklet/cmd/internal/coverage.dir=$out/e2e" -o "$out/bin/" ./cmd/...
TASKLET_TEST_TOOLS=$(hack/testbed/tools.sh cri)
export TASKLET_TEST_TOOLS TASKLET_TEST_BIN=$out/bin

status=0
mapfile -t tested < <(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v '^tasklet/\(e2e\|hack\)')
hack/testbed/private-run.sh go test -count=1 -parallel 4 "${cover[@]}" "${tested[@]}" -args -test.gocoverdir="$out/unit" 2>&1 |
	sed -E '/^warning: no packages being tested/d; s/\t?coverage: .*//' || status=1
# Each suite has a network to itself, since each checks that no interface is left.
for suite in ./e2e ./e2e/{cli,containers,mesos}; do
	hack/testbed/private-run.sh go test -count=1 -parallel 4 "$suite" || status=1
done

# profile NAME FOLDER... merges the counters in the folders.
profile() {
	local name=$1 IFS=,
	shift
	go tool covdata textfmt -i="$*" -pkg="$product" -o "$out/$name.out"
	sed -i '\|^tasklet/cmd/[^/]*/cover\.go:|d' "$out/$name.out"
}
profile unit "$out/unit"
profile e2e "$out"/e2e/*
profile merged "$out/unit" "$out"/e2e/*
go tool cover -html="$out/merged.out" -o "$out/merged.html"

# A profile's line is FILE:RANGE STATEMENTS COUNT. A block is in more than one
# line if its package was built in more than one way.
awk '
	FNR == 1 { run++; next }
	{ size[$1] = $2 }
	$3 > 0 { ran[run, $1] = 1 }
	END {
		for (block in size) {
			package = block
			sub("/[^/]*$", "", package)
			total[package] += size[block]
			total["total"] += size[block]
			for (run = 1; run <= 3; run++) {
				covered[run, package] += ran[run, block] * size[block]
				covered[run, "total"] += ran[run, block] * size[block]
			}
		}
		printf "%-52s %10s %7s %7s %7s\n", "package", "statements", "unit", "e2e", "merged"
		for (package in total) {
			share = 100 / total[package]
			printf "%-52s %10d %6.1f%% %6.1f%% %6.1f%%\n", package, total[package],
				share * covered[1, package], share * covered[2, package], share * covered[3, package] | "LC_ALL=C sort"
		}
	}' "$out"/{unit,e2e,merged}.out
exit $status
