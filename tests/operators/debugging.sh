#!/usr/bin/env bash
# Finding heap bugs in programs that know nothing of the library: the walk-throughs of
# docs/operating.md, profiles in other places and at other times, and `guard` under a JVM.
# shellcheck source=harness.sh
. "${top_srcdir:?}/tests/operators/harness.sh"

sessions=$top_builddir/tests/operators/sessions
ulimit -c 0

# The pprof inside Go's toolchain ignores build ids. Debian has the whole program only as source.
need_pprof() {
    PATH=$PATH:$scratch
    if command -v pprof >/dev/null; then return; fi
    need go
    [[ -d /usr/share/gocode/src/github.com/google/pprof ]] || skip 'pprof is not installed'
    GO111MODULE=off GOPATH=/usr/share/gocode go build -o "$scratch/pprof" github.com/google/pprof
}

# go_top ARGUMENT...: leaves the table of Go's pprof in "out", in MiB.
go_top() {
    need_pprof
    run 0 pprof -top -unit=mb "$@"
}

# follow HEADING: runs the shell blocks of that section of the operating page, as they stand.
follow() {
    awk -v heading="## $1" '
        /^## / { in_section = $0 == heading }
        /^```$/ { in_block = 0 }
        in_block
        in_section && /^```sh$/ { in_block = 1 }' "$top_srcdir/docs/operating.md" >steps
    [[ -s steps ]] || fail "the page has no commands under $1"
    cp "$sessions" server
    LD_LIBRARY_PATH=$top_builddir/.libs bash steps >out 2>err || fail 'the last command failed'
}

the_page_finds_a_leak() {
    need go
    follow 'Finding a leak'
    check "$(grep -c '% *audit_request$' out) == 2"
    says out 'serve_request'
}

the_page_finds_a_use_after_free() {
    need addr2line
    follow 'Finding a use after free'
    says out 'use after free at 0x'
    says out '0 bytes inside a block of 56 bytes'
    local stacks
    stacks=$(sed -n 's/^\([A-Za-z_]*\) \(by thread\|at .*sessions\.c:[1-9]\).*/\1/p' out | xargs)
    [[ $stacks == *'Detected count_requests serve_request main Freed close_session serve_request main Allocated open_session serve_request main' ]] ||
        fail "the stacks are: $stacks"
}

guard_can_be_turned_on_in_a_running_process() {
    env LD_PRELOAD="$library" MTPOOL_MALLOC=control=on "$sessions" 2>report &
    pid=$!
    trap 'kill $pid 2>/dev/null || true' EXIT
    until mtpool ctl "$pid" report >/dev/null; do kill -0 "$pid"; done
    refused 'option guard cannot be "0.5"' mtpool ctl "$pid" set guard=0.5
    mtpool ctl "$pid" set guard=1000 || true # the process may end before it answers
    run 134 wait "$pid"
    says report 'use after free'
    says report "$(build_id_of "$sessions")"
}

a_killed_process_leaves_its_profile() {
    need google-pprof
    start_holder profile=heap,profile_interval=20ms,sample=64K
    for _ in {1..200}; do
        if google-pprof --text "$holder" heap 2>/dev/null | grep one_growing_block >/dev/null; then break; fi
        sleep 0.05
    done
    # Each version of the file is whole, so it ends with the last of the mappings.
    for _ in {1..100}; do
        cp heap copy
        grep -q '\[stack\]' copy || fail 'the file is incomplete'
    done
    kill -KILL "$pid"
    run 0 google-pprof --text "$holder" heap
    holds small_blocks 100
    holds aligned_blocks 100
}

the_peak_has_a_block_that_is_gone() {
    start_holder name=web,control=on,profile=on,sample=64K
    mtpool ctl "$pid" profile >now
    mtpool ctl "$pid" profile --peak --pool web >peak
    says peak "1: $((32 << 20)) "
    if grep "1: $((32 << 20)) " now; then fail 'the live heap has the freed block'; fi
    refused 'only profile takes' mtpool ctl "$pid" report --peak
    mtpool ctl "$pid" profile --peak --protobuf >peak.pb.gz
    for profile in peak peak.pb.gz; do
        go_top "$holder" $profile
        holds main 32
        holds small_blocks 100
    done
}

a_named_malloc_pool_is_still_the_default() {
    start_holder name=web,control=on
    run 0 mtpool ctl "$pid" set profile=on
    run 0 mtpool ctl "$pid" profile
    run 0 mtpool top "$pid"
    says out 'pool "web"'
}

build_id_of() {
    need readelf
    readelf -n "$1" | sed -n 's/.*Build ID: //p' | grep . || skip 'this linker makes no build ids'
}

protobuf_is_read_after_the_binary_is_replaced() {
    id=$(build_id_of "$holder")
    cp "$holder" server
    start_holder control=on,profile=on,sample=64K ./server
    mkdir -p "binaries/$id"
    cp server "binaries/$id/server"
    rm server
    cp "$sessions" server
    mtpool ctl "$pid" profile --protobuf >heap.pb.gz
    gzip -t heap.pb.gz
    export PPROF_BINARY_PATH=$PWD/binaries
    go_top heap.pb.gz
    says out "Build ID: $id"
    says out 'Type: inuse_space'
    for site in small_blocks zeroed_blocks aligned_blocks one_growing_block; do
        holds $site 100
    done
    run 0 pprof -top -inuse_objects heap.pb.gz
    holds small_blocks 409600
    run 0 pprof -raw heap.pb.gz
    libc=$(grep -m 1 -o '/.*/libc\.so.*' "/proc/$pid/maps")
    says out "$libc $(build_id_of "$libc")"
}

a_file_can_have_each_format() {
    need jeprof
    preloaded profile=heap,profile_format=jemalloc,sample=64K "$holder" </dev/null >/dev/null
    run 0 jeprof --text "$holder" heap
    holds small_blocks 100
    preloaded profile=heap.pb.gz,profile_format=protobuf,limit=64M "$holder" leak
    go_top heap.pb.gz.oom
    holds leaked_blocks 64
}

# At the first rate our handler is installed before the JVM's, and at the second nearly always after.
a_jvm_keeps_its_own_faults() {
    need java
    need javac
    javac -d . "$top_srcdir/tests/operators/Faults.java" 2>/dev/null
    for rate in 1 20000; do
        run 0 preloaded guard=$rate java Faults survive
        [[ $(<out) == 'caught 6' ]] || fail 'the JVM printed something else'
        run 134 preloaded guard=$rate java Faults stale
        says out 'caught 6'
        says err 'use after free'
        says err '64 bytes inside a block of 104 bytes'
        run 134 preloaded guard=$rate java -XX:ErrorFile=crash.$rate Faults crash
        says crash.$rate 'si_addr: 0x0000000000000040'
    done
}

run_cases the_page_finds_a_leak the_page_finds_a_use_after_free \
    guard_can_be_turned_on_in_a_running_process a_killed_process_leaves_its_profile \
    the_peak_has_a_block_that_is_gone a_named_malloc_pool_is_still_the_default \
    protobuf_is_read_after_the_binary_is_replaced a_file_can_have_each_format \
    a_jvm_keeps_its_own_faults
