#!/bin/sh
# Counts under callgrind what a clock cannot tell: the instructions of a cache hit, and the atomic
# operations that would limit scaling on more cores than this machine has.
# Usage: count.sh ONCE instructions|atomics
set -eu

once=$1
pairs=102400
profile=$(mktemp)
trap 'rm -f "$profile"' EXIT

if ! command -v valgrind >/dev/null; then
    echo "No counts of $2: valgrind is not installed."
    exit 0
fi

# total EVENT PAIRS WORKLOAD ALLOCATOR THREADS OPTIONS: events inside the pool's two calls.
total() {
    suffix=
    [ "$4" != streams ] || suffix=_async
    valgrind -q --tool=callgrind --fair-sched=yes --collect-bus=yes \
        --callgrind-out-file="$profile" --toggle-collect="mtpool_alloc$suffix" \
        --toggle-collect="mtpool_free$suffix" "$once" "$3" "$4" "$5" "$2" "$6" >/dev/null || return
    awk -v event="$1" '
        $1 == "events:" { for (i = 2; i <= NF; i++) if ($i == event) column = i }
        $1 == "totals:" { instructions = $2; printf "%.0f\n", $column }
        END { exit !instructions }' "$profile"
}

# column FORMAT CALLS EVENT WORKLOAD ALLOCATOR THREADS OPTIONS: events for every CALLS calls.
# The difference between a long run and a short one leaves out setting up and warming up.
column() {
    format=$1 calls=$2 event=$3
    shift 3
    short=$(total "$event" $pairs "$@")
    long=$(total "$event" $((2 * pairs)) "$@")
    awk "BEGIN { printf \"$format\", ($long - $short) * $calls / (2 * $pairs) }"
}

count_instructions() {
    printf '\nInstructions for an allocation and a free, from entry to return\n'
    printf '%-11s %9s %9s %9s\n' workload allocator check=off check=on
    for workload in hit small medium large; do
        for allocator in mtpool streams; do
            printf '%-11s %9s' $workload $allocator
            for check in off on; do
                column ' %9.1f' 2 Ir $workload $allocator 1 check=$check
            done
            echo
        done
    done
}

count_atomics() {
    printf '\nAtomic read-modify-writes a call, on two threads that take turns\n'
    printf '%-11s %9s %9s\n' workload mtpool streams
    for workload in hit churn handoff small medium large; do
        printf '%-11s' $workload
        for allocator in mtpool streams; do
            column ' %9.4f' 1 Ge $workload $allocator 2 ''
        done
        echo
    done
}

"count_$2"
