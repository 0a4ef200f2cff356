#!/bin/sh
# Queues 20 jobs, waits for them all, and prints their results. It fails if any job did.
set -eu
numbers=$(seq 20)
for number in $numbers; do
	taskctl run -d -f "$(dirname "$0")/job.yaml" --id "factor-$number" -e "NUMBER=$number" >/dev/null
done
taskctl wait --exit-code -l batch=factor
for number in $numbers; do
	taskctl logs "factor-$number"
done
