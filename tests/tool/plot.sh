#!/usr/bin/env bash
# mtpool replay --plot
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

MIB=$((1 << 20))
EXACT_CHUNKS=min_chunk=64M,growth=0,cache=0

# Fills a chunk with 1 MiB blocks and frees every other, so that 2 MiB fit nowhere.
comb() {
    seq -f "a %.0f $MIB" 64
    seq -f 'f %.0f' 1 2 64
    echo "a 100 $((2 * MIB))"
    echo 'f 100'
}

# pixels COLOUR: the length of the map's bars in that colour.
pixels() {
    awk -F'"' -v colour="$1" '$8 == 13 && $10 == colour { sum += $6 } END { print sum + 0 }' plot
}

the_map_is_of_the_largest_moment() {
    comb | run 0 mtpool replay - --plot plot --options $EXACT_CHUNKS
    says plot 'live, peak 64.0 MiB'
    says plot 'reserved, peak 128.0 MiB'
    says plot 'largest, at event 97'
    says plot 'large blocks 34.0 MiB'
    says plot 'free 94.0 MiB'
    check "($(pixels '#3b75af') * 1000 / $(pixels '#f5c16c') + 5) / 10 == 34 * 100 / 94"
    comb | mtpool replay - --plot again --options $EXACT_CHUNKS >out
    cmp plot again
}

a_failed_replay_is_mapped_at_the_failure() {
    comb | run 1 mtpool replay - --plot plot --options $EXACT_CHUNKS,limit=65M
    says plot 'when line 97 failed'
    says plot 'free 32.0 MiB'
}

holes_narrower_than_a_pixel_show() {
    awk 'BEGIN {
        for (i = 0; i < 100000; i++) print "a", i, 65536
        for (i = 0; i < 100000; i += 4) print "f", i
        print "a 0 99999999999"
    }' | run 1 mtpool replay - --plot plot --options cache=0,reserve=6250M,limit=6250M
    says plot 'when line 125001 failed'
    check "($(pixels '#3b75af') * 10 / $(pixels '#f5c16c') + 5) / 10 == 3"
    check "$(wc -c <plot) < 2 * MIB"
}

any_name_and_any_trace_render() {
    need rsvg-convert
    local name=$'<a&b>\001\xff.trace'
    comb >"$name"
    for name in "$name" /dev/null; do
        run 0 mtpool replay "$name" --plot plot
        rsvg-convert plot -o picture
        if grep -iE '\b(nan|inf)\b' plot; then fail "not a number"; fi
    done
}

bad_files() {
    comb >trace
    refused 'cannot write missing/plot: No such file' mtpool replay trace --plot missing/plot
    refused 'No space left' mtpool replay trace --plot /dev/full
    refused 'would overwrite the trace' mtpool replay trace --plot ./trace
    comb | cmp - trace
}

run_cases the_map_is_of_the_largest_moment a_failed_replay_is_mapped_at_the_failure \
    holes_narrower_than_a_pixel_show any_name_and_any_trace_render bad_files
