#!/bin/sh
# drop_in.sh check|bench: tests or measures the drop-in cudaMalloc on a GPU. Run it in the build tree
# or in the kit. Status 77 says that there is no device.
set -eu
library=$PWD/.libs/libmtpool-cuda.so

# A case that fails without the library too expects more than this driver does.
check() {
    tests/gpu/runtime-static --find-device
    failed=0
    for program in tests/interposer/rules tests/gpu/runtime-static tests/gpu/runtime-shared; do
        echo "-- $program, without the library"
        "$program" || failed=1
        echo "-- $program, with it"
        LD_PRELOAD=$library "$program" || failed=1
    done
    return $failed
}

# Each measurement has a process of its own, so that it inherits no pooled memory.
bench() {
    printf '%10s %7s  %25s  %25s\n' '' '' 'microseconds a request' 'MiB at the peak'
    printf '%10s %7s  %7s %7s %9s  %7s %7s %9s\n' items threads driver pooled speed-up \
        driver pooled ratio
    for items in 10000 1000000 16000000; do
        for threads in 1 8; do
            plain=$(bench/gpu/thrust $items $threads)
            pooled=$(LD_PRELOAD=$library bench/gpu/thrust $items $threads)
            echo "$items $threads $plain $pooled" | awk '
                $5 != $8 { print "the results differ: " $5 " and " $8; exit 1 }
                { printf "%10d %7d  %7d %7d %9.2f  %7d %7d %9.2f\n",
                         $1, $2, $3, $6, $3 / $6, $4, $7, $4 ? $7 / $4 : 1 }'
        done
    done
}

case ${1-} in
check) check ;;
bench) bench ;;
*) echo "usage: $0 check|bench" >&2 && exit 2 ;;
esac
