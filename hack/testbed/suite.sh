#!/bin/bash
# In a guest: run the conformance suite and the e2e tests with each driver.
# Usage: suite.sh DRIVER...     Environment: RUN, a pattern of test names.
set -uo pipefail
status=0
for driver in "$@"; do
	for program in backend e2e; do
		echo "== $program tests, $driver driver, Linux $(uname -r), $(stat -fc %T /sys/fs/cgroup) at /sys/fs/cgroup"
		TASKLET_TEST_DRIVER=$driver "tests/$program.test" -test.v -test.timeout 50m -test.run "${RUN:-}" 2>&1 |
			grep --line-buffered -v '^=== \|^ \+--- PASS' || status=1
	done
done
exit $status
