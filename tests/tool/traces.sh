#!/usr/bin/env bash
# Traces that were recorded: of PyTorch, of a program under the drop-in malloc, and a pinned one.
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

PINNED=$top_srcdir/tests/tool/version1.trace

metadata_is_under_one_percent() {
    local trace flags replays=0
    for trace in "$top_srcdir"/bench/traces/*.trace.gz; do
        for flags in virtual=off virtual=on 'virtual=off --one-stream'; do
            # shellcheck disable=SC2086 # a list of words
            run 0 mtpool replay "$trace" --options $flags
            check "$(figure metadata) > 0 && $(figure metadata) * 100 < $(figure 'peak reserved')"
            replays=$((replays + 1))
        done
    done
    check "replays == 24"
}

# Expandable segments hold 1.12, 1.02, 1.10 and 2.35 times the live bytes on these.
the_python_packages_options_hold_little() {
    local name thousandths options=virtual=on,cross_stream_reuse=off,alignment=512
    while read -r name thousandths; do
        run 0 mtpool replay "$top_srcdir/bench/traces/h100_$name.trace.gz" --options $options
        check "$(figure 'peak reserved') * 1000 <= $(figure 'peak live') * $thousandths"
        check "$(figure synchronizations) == 0"
        [[ $name == server ]] ||
            run 0 mtpool replay "$top_srcdir/bench/traces/h100_$name.trace.gz" \
                --options "$options,limit=$(($(figure 'peak live') * 1015 / 1000))"
    done <<<$'finetune 1060\nmoe 1025\nfsdp 1050\nserver 2350'
}

version_1_still_replays() {
    run 0 mtpool replay "$PINNED"
    check "$(figure events) == 11 && $(figure 'peak live') == 5003146729"
}

# Ids are addresses, so they are numbered by allocation here.
without_addresses() {
    awk '$1 == "a" { id[$2] = ++count } /^[af]/ { $2 = id[$2] } { print }' "$1"
}

version_1_is_what_is_recorded() {
    run 0 mtpool replay "$PINNED" --options trace=again
    diff <(without_addresses "$PINNED") <(without_addresses again)
}

# preloaded OPTIONS COMMAND...
preloaded() {
    local library=$top_builddir/.libs/libmtpool-malloc.so
    ! grep -qE '__[at]san_init' "$library" || skip "a sanitizer has its own malloc"
    [[ ! $(LD_PRELOAD=$library env true 2>&1) ]] || skip "$library cannot be preloaded"
    MTPOOL_MALLOC=$1 LD_PRELOAD=$library "${@:2}"
}

a_threaded_program_under_the_drop_in_malloc() {
    preloaded trace=trace mtpool stress --seconds 0.2 --threads 3 --place simulated >out
    check "$(grep -o 't=[0-9]*' trace | sort -u | wc -l) >= 4"
    run 0 mtpool replay trace --place host
    check "$(figure events) == $(grep -c '^[af]' trace)"
}

each_process_has_its_own_file() {
    # shellcheck disable=SC2016 # the inner shell's
    preloaded trace=trace.%p bash -c 'seq 1000 | awk "{ s = s \$0 } END { print length(s) }"; :' >out
    says out 2893
    local trace traces=0
    for trace in trace.*; do
        run 0 mtpool replay "$trace"
        check "$(figure events) > 0"
        traces=$((traces + 1))
    done
    check "traces == 3"
}

a_full_disk_spares_the_program() {
    preloaded trace=/dev/full awk 'BEGIN { for (; i < 50000; i++) seen[i "x"]; print i }' >out
    says out 50000
}

run_cases metadata_is_under_one_percent the_python_packages_options_hold_little \
    version_1_still_replays version_1_is_what_is_recorded \
    a_threaded_program_under_the_drop_in_malloc each_process_has_its_own_file \
    a_full_disk_spares_the_program
