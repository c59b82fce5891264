#!/bin/sh
# Footprint and speed of the pool on the recorded traces, on the simulated device.
# Usage: traces.sh MTPOOL ONCE [POOL-OPTIONS]
set -eu

mtpool=$1
once=$2
options=${3:+,$3}
traces=$(dirname "$0")/traces
repetitions=5

# replay TRACE SETTING [FLAG...]: leaves the JSON in $result.
replay() {
    replayed=$1 setting=$2
    shift 2
    result=$("$mtpool" replay "$replayed" --json --options "$setting$options" "$@")
}

figure() {
    echo "$result" | sed -n "s/.*\"$1\": *\([0-9.]*\).*/\1/p" | grep .
}

quotient() {
    awk "BEGIN { print $1 / $2 }"
}

median() {
    printf '%s\n' "$@" | sort -g | sed -n "$((($# + 1) / 2))p"
}

# The yardstick is measured between the replays. Without mimalloc it is 0.
speed() {
    times='' yardsticks=''
    for _ in $(seq $repetitions); do
        replay "$1" "$2"
        times="$times $(figure ns_per_event)"
        yardsticks="$yardsticks $("$once" small mimalloc 1 1000000 2>/dev/null || echo 0)"
    done
    # shellcheck disable=SC2086 # lists of words
    awk -v time="$(median $times)" -v yardstick="$(median $yardsticks)" \
        'BEGIN { print time, yardstick ? time / yardstick : "-" }'
}

measure() {
    replay "$1" "$2" --find-limit
    held=$(figure peak_reserved)
    footprint="$(figure ratio) $(figure limit_ratio) $(figure driver_ms)"
    metadata=$(quotient "100 * $(figure metadata)" "$held")
    replay "$1" "$2" --one-stream
    lagging=$(quotient "$(figure peak_reserved)" "$held")
    speed=$(speed "$1" "$2")
    echo "$(basename "$1" .trace.gz) $footprint $lagging $metadata $speed"
}

tabulate() {
    awk '
        function show(label, value,    i, decimals) {
            split("0 3 3 1 3 3 1 2", decimals)
            printf "%-24s", label
            for (i = 2; i <= 8; i++)
                printf (value[i] == "-" ? " %10s" : " %10." decimals[i] "f"), value[i]
            print ""
        }
        BEGIN {
            format = "%-24s %10s %10s %10s %10s %10s %10s %10s\n"
            printf format, "", "held/live", "smallest", "ms in the", "lagging", "metadata", "ns an", ""
            printf format, "trace", "no limit", "limit/live", "driver", "stream", "% of held",
                "event", "yardsticks"
        }
        {
            split($0, row)
            show($1, row)
            for (i = 2; i <= 8; i++) mean[i] = $i == "-" ? "-" : (NR > 1 ? mean[i] : 1) * $i
        }
        END {
            for (i = 2; i <= 8; i++) if (mean[i] != "-") mean[i] ^= 1 / NR
            show("geometric mean", mean)
        }'
}

# The last is the Python package's.
for chosen in virtual=off virtual=on virtual=on,cross_stream_reuse=off,alignment=512; do
    rows=$(for trace in "$traces"/*.trace.gz; do measure "$trace" $chosen; done)
    printf '\nThe traces with %s. "lagging stream" is bytes held, over the plain replay.\n' $chosen
    echo "$rows" | tabulate
done
