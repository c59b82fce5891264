#!/usr/bin/env bash
# simulated_peaks.sh TRACE.gz...: run in the build tree, replays allocations as cudaMalloc and cudaFree
# on a simulated device of 80 GiB, with the drop-in and without it. The first rows model thrust.cu.
set -euo pipefail
requests=$(mktemp)
trap 'rm -f "$requests"' EXIT

# thrust_requests ITEMS THREADS: four vectors, and scratch space for each of four algorithms. The
# threads take their steps in a fixed, random order.
thrust_requests() {
    awk -v items="$1" -v threads="$2" 'BEGIN {
        for (left = 272 * 16; left > 0;) {
            random = (random * 1664525 + 1013904223) % 4294967296
            t = int(random / 65536) % threads
            request = t + threads * int(done[t] / 16)
            if (request >= 272)
                continue
            step = done[t]++ % 16
            left--
            n = items + int(items / 64) * (request % 17)
            scratch = step == 4 ? 8.25 * n : step == 6 ? n / 100 + 4000 : 5000
            if (step < 4)
                printf "a %d %d\n", 5 * t + step, 4 * n
            else if (step >= 12)
                printf "f %d\n", 5 * t + step - 12
            else if (step % 2 == 0)
                printf "a %d %d\n", 5 * t + 4, scratch
            else
                printf "f %d\n", 5 * t + 4
        }
    }'
}

# replay PRELOAD OPTIONS: prints the peak in MiB, and the number of calls to the driver.
replay() {
    LD_PRELOAD=$1 MTPOOL_CUDA=$2 tests/interposer/scripted 81920 <"$requests" |
        awk '/^error/ { exit 1 } /^peak|^driver/ { printf "%s ", $NF }'
}

compare() {
    local library=$PWD/.libs/libmtpool-cuda.so plain pooled limited
    plain=$(replay '' '')
    pooled=$(replay "$library" '')
    limited=$(replay "$library" limit=50%)
    awk -v name="$1" '{ printf "%-34s %7d %7d  %7d %6s %7d  %7d %7d\n", name, $1, $2,
                               $3, $1 ? sprintf("%.2f", $3 / $1) : "-", $4, $5, $6 }' \
        <<<"$plain $pooled $limited"
}

printf '%-34s %15s  %22s  %15s\n' '' driver pooled limit=50%
printf '%-34s %7s %7s  %7s %6s %7s  %7s %7s\n' '' MiB calls MiB ratio calls MiB calls
for items in 10000 1000000 16000000; do
    for threads in 1 8; do
        thrust_requests "$items" "$threads" >"$requests"
        compare "Thrust, $items items, $threads at once"
    done
done
for trace; do
    gzip -dc "$trace" >"$requests"
    compare "$(basename "$trace" .trace.gz)"
done
