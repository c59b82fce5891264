#!/usr/bin/env bash
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

passes() {
    run 0 mtpool stress --seconds 0.3 "$@"
    check "$(figure errors) == 0 && $(figure operations) > 0"
}

# finds FAULT TEXT ARGUMENT...: see faulty_pool.c. A run stops at its first error.
finds() {
    run 1 env FAULT="$1" faulty-mtpool stress "${@:3}"
    says err "$2"
    check "$(figure errors) > 0"
}

host() {
    passes
    passes --threads 1 --sizes 1 --seed 0 --options check=off,cache=0
    passes --threads 16 --sizes 256:32K --blocks 500 --options reserve=8M
}

simulated_device_with_streams() {
    passes --place simulated --sizes 256-64M
    passes --place simulated --sizes 1M-64M --options virtual=on
}

a_limit_is_no_error() {
    passes --place simulated --sizes 64K-8M --options limit=32M
    check "$(figure 'refused requests') > 0 && $(figure 'peak reserved') <= 32 << 20"
    run 2 mtpool stress --seconds 0.1 --sizes 8M --options limit=1M
    says err 'nothing was tested'
}

soak() {
    need jq
    run 0 mtpool stress --soak --seconds 1 --threads 2 --place simulated --json
    json_holds '.errors == 0 and .threads_started > 2 and (.timeline | length == 20)'
    json_holds '.timeline[-1] | .seconds == 1 and .reserved > 0 and .metadata > 0'
    json_holds '.reserved_growth > 0 and .metadata_growth > 0'
    passes --soak
    says out 'metadata growth'
}

finds_a_block_given_twice() {
    finds twice 'overlaps live block' --threads 1 --seconds 60 --place simulated
}

finds_an_overlap_of_one_byte() {
    finds overlap 'overlaps live block' --threads 1 --seconds 60 --place simulated --sizes 64M
}

finds_a_lost_block() {
    finds lose 'blocks are lost' --seconds 0.2
}

finds_a_stray_write() {
    finds scribble 'was overwritten' --threads 1 --seconds 60
}

bad_arguments() {
    refused '--threads takes a whole number from 1' mtpool stress --threads 0
    refused '--seconds takes a positive number' mtpool stress --seconds nan
    refused '--sizes takes a size or a rising range' mtpool stress --sizes 1M-1K
    refused '--sizes takes' mtpool stress --sizes 0-1K
    refused '--sizes takes' mtpool stress --sizes big
    refused 'unexpected argument' mtpool stress 4
}

run_cases host simulated_device_with_streams a_limit_is_no_error soak finds_a_block_given_twice \
    finds_an_overlap_of_one_byte finds_a_lost_block finds_a_stray_write bad_arguments
