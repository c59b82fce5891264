#!/usr/bin/env bash
# The three forms of the report, on the scene that reporter.c sets.
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

MIB=$((1 << 20))
ODD_NAMES=('say "hi"' "back\\slash\\" $'two\nlines\tand\001' '%s%n {é}' $'not\xffUTF-8')

# matches PATTERN...: whole lines of "out", with runs of spaces taken as one.
matches() {
    local pattern
    tr -s ' ' <out >squeezed
    for pattern; do
        grep -qxE -- " ?$pattern" squeezed || fail "no line like \"$pattern\""
    done
}

text_says_where_the_bytes_are() {
    run 0 reporter text other
    matches 'pool "gpu" on fake' 'pool "other" on host' 'limit 1.0 GiB' 'limit none' \
        'allocated 170.0 MiB [0-9]+%' 'peak allocated 700\.. MiB' \
        'pending 460\.. MiB [0-9]+%' \
        'free .* the largest [0-9.]+ MiB' 'refused: allocations 1, frees 2' \
        'up to 512 B 4 2.0 KiB' 'up to 128.0 MiB 2 170.0 MiB' 'up to 64 B 1000 62.5 KiB' \
        '1 90.0 MiB [0-9.]+ (Ki)?B attached, native 0x.*' '2 512 B 100.0 MiB attached, .*' \
        '- 512 B 110.0 MiB detached, .*' '4 512 B [0-9.]+ (Ki)?B capturing, .*' \
        'deferred frees 120.0 MiB' 'graph pools 130.0 MiB'
}

text_admits_what_it_cannot_tell() {
    run 0 reporter text unchecked,check=off
    matches 'live blocks count bytes' 'live or cached count bytes'
}

json_has_each_streams_figures() {
    need jq
    run 0 reporter json other
    json_holds '.version == 1 and [.pools[] | .name, .place] == ["gpu", "fake", "other", "host"]'
    json_holds "[.pools[].limit] == [1024 * $MIB, null] and .pools[1].streams == []"
    json_holds ".pools[0].streams | map([.id, .state, .allocated, (.pending / $MIB | floor)]) == [
        [null, \"detached\", 512, 110], [1, \"attached\", 90 * $MIB + 512, 0],
        [2, \"attached\", 512, 100], [4, \"capturing\", 512, 0]]"
    json_holds '.pools[0] |
        ([.streams[].pending] | add) + .pending_deferred + .pending_in_graphs == .pending'
    json_holds ".pools[0] | .pending_deferred == 120 * $MIB and .pending_in_graphs == 130 * $MIB"
}

json_map_adds_up() {
    need jq
    run 0 reporter json other
    # shellcheck disable=SC2016 # jq's variables
    json_holds 'def total(f): [.map[].blocks[] | f] | add // 0;
        def bytes($state): total(select(.state == $state).size);
        all(.pools[];
            total(.size) + .unusable == .reserved and
            bytes("free") == .free and bytes("pending") <= .pending and
            bytes("allocated") + total((.block_size // 0) * (.live_blocks // 0)) == .allocated and
            ([.sizes[].bytes] | add) == .allocated and
            all(.map[]; [0, (.blocks[] | .offset, .offset + .size), .size] | . == sort))'
    json_holds "[.pools[0].map[].blocks[] | select(.stream) | [.stream, .state, .size / $MIB]] |
        sort == [[1, \"allocated\", 90], [2, \"pending\", 100]]"
    json_holds "[.pools[0].map[].blocks[] | select(.state == \"pending\").size] | add == 460 * $MIB"
    json_holds '[.pools[1].map[].blocks[] | select(.state == "cached").size] == [262144]'
}

prometheus_has_the_same_figures() {
    need jq
    run 0 reporter json+prometheus other
    head -n 1 out | jq -r '.pools[0] | del(.pending_deferred, .pending_in_graphs) | to_entries[] |
        select(.value | type == "number") | "\(.key) \(.value)"' >figures
    check "$(wc -l <figures) == 21"
    local key value
    while read -r key value; do
        matches "mtpool_$key(_bytes|_total)?\{pool=\"gpu\",place=\"fake\"\} $value"
    done <figures
    matches 'mtpool_limit_bytes\{pool="other",place="host"\} \+Inf' 'mtpool_streams.*"gpu".* 3' \
        '# TYPE mtpool_bad_frees_total counter' '# TYPE mtpool_free_bytes gauge'
}

promtool_accepts_it() {
    need promtool
    reporter prometheus "${ODD_NAMES[@]}" twin twin >samples
    run 0 promtool check metrics <samples
    says samples 'pool="twin (2)"'
    [[ ! $(sed 's/} .*//' samples | sort | uniq -d) ]] || fail "two samples have the same labels"
}

names_stay_text() {
    need jq
    local form
    for form in text prometheus json; do
        run 0 reporter $form "${ODD_NAMES[@]}"
        says out '"say \"hi\""'
        says out '"back\\slash\\"'
        says out '"two\nlines'
        says out '"%s%n {é}"'
        says out $'"not\xef\xbf\xbdUTF-8"'
    done
    jq -r '.pools[1:5][].name' out | cmp - <(printf '%s\n' "${ODD_NAMES[@]:0:4}")
}

run_cases text_says_where_the_bytes_are text_admits_what_it_cannot_tell \
    json_has_each_streams_figures json_map_adds_up prometheus_has_the_same_figures \
    promtool_accepts_it names_stay_text
