#!/usr/bin/env bash
# The command as a whole, and `mtpool info`.
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

help_and_version() {
    run 0 mtpool --help
    says out replay
    run 0 mtpool --version
    grep -qE '^mtpool [0-9]+\.[0-9]+' out
    refused Usage mtpool
    refused 'unknown command "play"' mtpool play
}

the_man_page_has_every_flag() {
    local command flag
    sed 's/\\-/-/g' "$top_srcdir/man/mtpool.1" >page
    for command in run replay stress info top; do
        run 0 mtpool $command --help
        [[ $command == run || $command == top ]] || says out --json
        grep -oE -- '--[a-z-]+' out | while read -r flag; do says page "$flag"; done
    done
}

flags_and_operands_mix() {
    echo 'a 1 1000' >--trace
    run 0 mtpool replay --json -- --trace
    run 0 env POSIXLY_CORRECT=1 mtpool replay ./--trace --lag=0x10 --memory 1.5GiB
    refused 'unexpected argument "two"' mtpool replay one two
    refused 'unexpected argument "--json"' mtpool replay -- one --json
    refused 'unknown flag "-xy"' mtpool replay --json -xy
    refused 'unknown flag "--help=1"' mtpool replay --help=1
    local number
    for number in '' ' 1' +1 0x 0x0x1 1.0 18446744073709551616; do
        refused '--lag takes a whole number' mtpool replay ./--trace --lag "$number"
    done
}

lost_results_are_an_error() {
    run 2 bash -c 'mtpool info >/dev/full'
    says err 'No space left'
}

progress_shows_on_a_terminal() {
    need script
    run 0 script -qec 'mtpool stress --seconds 0.3' /dev/null </dev/null
    grep -q 'of 0.3 s: [0-9]* operations' out
}

info_lists_every_place() {
    run 0 mtpool info
    grep -qE '^host +available, .* free of ' out
    mv out places
    run 2 mtpool stress --place nowhere
    sed 's/.*the places are //; s/, /\n/g' err | while read -r place; do
        grep -qE "^$place(:[0-9]+)? +(available|unavailable: .+)" places || fail "no $place"
    done
}

info_in_json() {
    need jq
    run 0 mtpool info --json
    json_holds '.places[0] | .place == "host" and .available and .total_memory >= .free_memory'
    json_holds 'all(.places[]; .available or (.reason | length > 0))'
}

run_cases help_and_version the_man_page_has_every_flag flags_and_operands_mix \
    lost_results_are_an_error progress_shows_on_a_terminal info_lists_every_place info_in_json
