#!/bin/sh
# check_kit.sh BUILD_DIR PYTHON: the kit's script, moved elsewhere, on the simulated runtime.
set -eu
build=$1
export PYTHON="$2"
simulated=$(dirname "$0")/../sim/with-runtime.sh
kit=$(mktemp -d)
trap 'rm -rf "$kit"' EXIT
cp -r "$build/gpu-kit/." "$kit"

# expect STATUS FAILED-STEPS COMMAND...
expect() {
    wanted=$1 failed=$2 status=0
    shift 2
    "$@" || status=$?
    test "$status" = "$wanted"
    grep -q "Failed steps: $failed\$" "$kit/report.txt"
}

test "$(du -sm "$kit" | cut -f1)" -lt 50
expect 0 none env ALLOCATORS=plain PYTEST_ADDOPTS="-k stream" "$simulated" "$build" "$kit/run" machine torch driver
grep -q 'grow from nothing' "$kit/report.txt"
grep -q ' passed' "$kit/report.txt"
# Kernels that compute nothing, and no device at all.
expect 1 tests "$simulated" "$build" "$kit/run" machine tests
expect 1 'tests drop_in allocators thrust driver' \
    env CUDA_VISIBLE_DEVICES= "$kit/run" tests drop_in allocators thrust driver
