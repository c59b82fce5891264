#!/usr/bin/env bash
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

MIB=$((1 << 20))

# Replaces one of 40 blocks of up to 16 MiB, 2,000 times. The arguments are added to each line.
churn() {
    awk -v fields="$*" 'BEGIN {
        for (i = 0; i < 2000; i++) {
            x = (x * 75 + 74) % 65537
            if (live[x % 40]++)
                print "f", x % 40, fields
            print "a", x % 40, 1 + x * 256, fields
        }
    }'
}

peak_live_of() {
    awk '$1 == "a" { size[$2] = $3; live += $3; if (live > peak) peak = live }
         $1 == "f" { live -= size[$2] }
         END { printf "%.0f\n", peak }' "$1"
}

figures_are_the_traces() {
    churn >trace
    run 0 mtpool replay trace
    check "$(figure events) == $(wc -l <trace)"
    check "$(figure 'peak live') == $(peak_live_of trace)"
    check "$(figure 'peak reserved') >= $(figure 'peak live')"
    check "$(figure 'back-end allocations') > 0"
    says out "$(awk "BEGIN { printf \"%.4f\", $(figure 'peak reserved') / $(figure 'peak live') }")"
    says out 'ns an event'
    [[ ! -s err ]] || fail "progress went to a file"
}

json_has_the_same_figures() {
    need jq
    churn >trace
    run 0 mtpool replay trace
    local reserved
    reserved=$(figure 'peak reserved')
    run 0 mtpool replay --json trace
    json_holds ".version == 1 and .completed and .peak_reserved == $reserved and .ns_per_event > 0"
    run 1 mtpool replay --json --options=limit=20M trace
    json_holds '.completed == false and .failed_line > 0 and (.error | test("limit"))'
    json_holds '.report.pools[0].name == "replay"'
}

every_run_prints_the_same() {
    churn s=1 >trace
    local options
    for options in virtual=off virtual=on; do
        mtpool replay trace --options $options | grep -v '^ns an event' >first
        mtpool replay trace --options $options | grep -v '^ns an event' | diff first -
    done
}

the_simulated_device_takes_no_memory() {
    printf 'a %d 900000000000\n' 1 2 3 | run 0 mtpool replay -
    check "$(figure 'peak reserved') >= 2700000000000"
}

memory_comes_in_pages_of_2_mib() {
    echo "a 1 $((3 * MIB))" >trace
    run 0 mtpool replay trace --options virtual=on --find-limit
    check "$(figure 'smallest limit') == 4 * MIB"
    run 0 mtpool replay trace --options ' Virtual = off, ' --find-limit
    check "$(figure 'smallest limit') == 4 * MIB"
    echo "a 1 $((MIB / 2))" >trace
    run 0 mtpool replay trace --find-limit
    check "$(figure 'smallest limit') == MIB / 2"
}

# The block in the middle of a piece keeps all of it, as on a device.
virtual_memory_goes_back_in_whole_pieces() {
    printf 'a 1 %d\nf 1\n' $((4 * MIB)) >trace
    printf 'a 2 %d\na 3 %d\nf 2\na 4 %d\n' $((2 * MIB)) $((2 * MIB)) $((8188 * MIB)) >>trace
    run 0 mtpool replay trace --options virtual=on --memory 8G
    echo "a 5 $((2 * MIB))" >>trace
    run 0 mtpool replay trace --options virtual=on --memory 8G
    sed -i "s/$((8188 * MIB))/$((8190 * MIB))/; /^a 5/d" trace
    run 1 mtpool replay trace --options virtual=on --memory 8G
}

the_drivers_time_goes_with_the_handles() {
    echo "a 1 $((400 * MIB))" >trace
    run 0 mtpool replay trace --options virtual=on
    says out "ms in an H100's driver  0.4"
}

the_limit_found_is_an_edge() {
    churn >trace
    run 0 mtpool replay trace --find-limit
    local limit
    limit=$(figure 'smallest limit')
    check "limit >= $(figure 'peak live') && limit <= $(figure 'peak reserved')"
    run 0 mtpool replay trace --options "limit=$limit"
    run 1 mtpool replay trace --options "limit=$((limit - 1))"
    gzip <trace | run 0 mtpool replay - --find-limit --options limit=1M
    check "$(figure 'smallest limit') == limit"
}

a_failure_shows_the_report() {
    printf '%s\n' "a 1 $((6 * MIB))" '' "a 2 $((6 * MIB))" 'f 1' >trace
    run 1 mtpool replay trace --options limit=8M,name=tight
    check "$(figure events) == 1"
    says err 'trace: line 3:'
    says err tight
    says err allocated
    run 1 mtpool replay trace --memory 8M
    run 1 mtpool replay trace --memory 20M --options limit=50%
    run 0 mtpool replay trace --memory 20M --options limit=60%
    echo 'a 1 18446744073709551615' | run 1 mtpool replay -
}

streams_hold_memory_while_work_lags() {
    awk -v size=$((32 * MIB)) \
        'BEGIN { for (i = 0; i < 8; i++) print "a 1", size, "s=" i "\nf 1 s=" i }' >trace
    run 0 mtpool replay trace --lag 0
    check "$(figure 'peak reserved') < 2 * 32 * MIB && $(figure fences) > 0"
    run 0 mtpool replay trace --lag 1000
    check "$(figure 'peak reserved') >= 8 * 32 * MIB"
    run 0 mtpool replay trace --lag 1000 --options limit=32M,oom_wait=fences
    run 1 mtpool replay trace --lag 1000 --options limit=32M,oom_wait=none
    sed 's/ s=.*//' trace | run 0 mtpool replay - --lag 1000 --one-stream
    check "$(figure 'peak reserved') < 2 * 32 * MIB"
}

# A replay that is recorded shows the threads and streams that it used.
threads_and_streams_are_real() {
    printf '%s\n' 'a 1 10 t=50 s=9' 'a 2 20 t=60 s=8' 'f 1 t=60 s=8' 'a 3 30' 'f 2 t=50 s=9' >trace
    run 0 mtpool replay trace --options trace=again
    awk '/^[af]/ {
        line = $1
        for (i = 3; i <= NF; i++)
            line = line " " ($i ~ /=/ ? substr($i, 1, 2) (seen[$i] ? seen[$i] : seen[$i] = ++n) : $i)
        print line
    }' again >renumbered
    printf '%s\n' 'a 10 t=1 s=2' 'a 20 t=3 s=4' 'f t=3 s=4' 'a 30 t=5' 'f t=1 s=2' | diff - renumbered
}

more_threads_and_streams_than_seats() {
    awk 'BEGIN {
        for (i = 1; i <= 700; i++)
            print "a", i, 4096, "t=" i, "s=" i
        for (i = 1; i <= 700; i++)
            print "f", i, "t=" i % 300, "s=" 701 - i
    }' | run 0 mtpool replay -
    check "$(figure events) == 1400 && $(figure 'peak live') == 700 * 4096"
}

a_real_place_replays() {
    churn t=1 s=1 >trace
    run 0 mtpool replay trace --place host
    check "$(figure 'peak live') == $(peak_live_of trace)"
}

bad_arguments() {
    echo 'a 1 1' >trace
    refused 'replay needs a TRACE' mtpool replay
    refused 'give it with --memory' mtpool replay trace --options limit=50%
    refused 'option limit cannot be' mtpool replay trace --options limit=50percent
    refused 'unexpected argument "more"' mtpool replay trace more
    refused 'unknown flag "--fast"' mtpool replay trace --fast
    refused '--lag needs its EVENTS' mtpool replay trace --lag
    refused '--lag takes a whole number' mtpool replay trace --lag -1
    refused '--json takes no value' mtpool replay trace --json=yes
    refused moon mtpool replay trace --place moon
    refused colour mtpool replay trace --options colour=red
    refused 'for the simulated device' mtpool replay trace --place host --memory 1G
}

run_cases figures_are_the_traces json_has_the_same_figures every_run_prints_the_same \
    the_simulated_device_takes_no_memory memory_comes_in_pages_of_2_mib virtual_memory_goes_back_in_whole_pieces \
    the_drivers_time_goes_with_the_handles \
    the_limit_found_is_an_edge a_failure_shows_the_report streams_hold_memory_while_work_lags \
    threads_and_streams_are_real more_threads_and_streams_than_seats a_real_place_replays \
    bad_arguments
