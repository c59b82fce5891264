#!/usr/bin/env bash
# Programs that know nothing of the library, seen through pprof, the command, and jemalloc's calls.
# shellcheck source=harness.sh
. "${top_srcdir:?}/tests/operators/harness.sh"

# At an eighth of the default interval, so that chance never fails it.
every_reader_finds_the_sites() {
    need google-pprof
    need jeprof
    preloaded profile=heap.%p,sample=64K "$holder" </dev/null >pid
    for reader in google-pprof jeprof; do
        run 0 "$reader" --text "$holder" "heap.$(<pid)"
        for site in small_blocks zeroed_blocks aligned_blocks one_growing_block; do
            holds $site 100 1
        done
        holds load_tables 200 4
        holds main 400 4
        if grep -q 'freed_blocks\|mtp' out; then fail "$reader shows what it should not"; fi
    done
}

running_out_leaves_a_profile() {
    need google-pprof
    preloaded profile=heap,limit=64M,check=on "$holder" leak
    run 0 google-pprof --text "$holder" heap
    holds leaked_blocks 64 1
}

the_unwinder_may_allocate() {
    timeout -s KILL 20 env LD_PRELOAD="$library" MTPOOL_MALLOC=profile=on,sample=1 "$holder" jit
}

# The loader calls malloc and calloc while it loads the unwinder, so those samples have one frame.
a_sample_without_a_stack_names_its_caller() {
    preloaded profile=heap,sample=1 "$holder" jit
    local frames frame start end
    frames=$(sed -n 's/.* @ \(0x[0-9a-f]*\)$/\1/p' heap)
    [[ $frames ]] || fail 'no sample has one frame'
    says heap libmtpool
    while IFS='- ' read -r start end _; do
        for frame in $frames; do
            check "$frame < 0x$start || $frame >= 0x$end"
        done
    done < <(grep libmtpool heap)
}

the_unwinder_is_loaded_only_when_needed() {
    start_holder control=on
    if grep libgcc_s "/proc/$pid/maps"; then fail 'it is there too soon'; fi
    refused 'profile=on' mtpool ctl "$pid" profile
    run 0 mtpool top "$pid"
    says out "mtpool ctl $pid set profile=on"
    run 0 mtpool ctl "$pid" set profile=on,sample=1M
    says "/proc/$pid/maps" libgcc_s
    run 0 mtpool ctl "$pid" profile
    says out '@ heap_v2/1048576'
}

ctl_reports_sets_and_trims() {
    need jq
    need promtool
    start_holder "control=on,decay=never,report=$PWD/metrics.prom"
    run 0 mtpool ctl "$pid" report
    says out 'pool "malloc" on host'
    run 0 mtpool ctl "$pid" set limit=2G --pool malloc
    refused 'option decay cannot be "soon"' mtpool ctl "$pid" set limit=1G,decay=soon
    refused 'fixed when the pool is created' mtpool ctl "$pid" set check=on
    mtpool ctl "$pid" report --json | jq 'del(.pools[].map)' >out
    json_holds '.pools[0] | .limit == 2147483648 and .allocated > 400e6 and .free > 30e6'
    run 0 mtpool ctl "$pid" trim
    mtpool ctl --json "$pid" report | jq 'del(.pools[].map)' >out
    json_holds '.pools[0].free < 1e6'
    mtpool ctl "$pid" report --prometheus | promtool check metrics
    exec 3>&-
    wait
    promtool check metrics <metrics.prom
    says metrics.prom "mtpool_limit_bytes{pool=\"malloc\",place=\"host\",file=\"$PWD/metrics.prom\"} 2147483648"
    refused "there is no process $pid" mtpool ctl "$pid" report
}

ctl_explains_its_refusals() {
    start_holder decay=1s
    refused 'no control socket' mtpool ctl "$pid" report
    refused 'not a process id' mtpool ctl redis report
    refused 'needs a PID and a request' mtpool ctl "$pid"
    refused 'unknown request "dump"' mtpool ctl "$pid" dump
    refused 'set needs OPTIONS' mtpool ctl "$pid" set
    refused 'only report takes' mtpool ctl "$pid" trim --json
    refused 'too long' mtpool ctl "$pid" set "$(printf 'cache=0,%.0s' {1..1000})"
}

# A stress run has made its pool before it starts threads.
a_set_user_id_program_has_no_socket() {
    ((EUID == 0)) || skip 'it takes root to make one'
    cp "$top_builddir/mtpool" plain
    install -o nobody -m 4755 plain raised
    for program in plain raised; do
        "./$program" stress --seconds 30 --threads 1 --place simulated \
            --options name=gpu,control=on,profile=on >/dev/null &
        pid=$!
        trap 'kill $pid' EXIT
        until grep -q '^Threads:.[2-9]' "/proc/$pid/status"; do sleep 0.01; done
        if [[ $program == raised ]]; then
            grep -q '^Uid:.0.[1-9]' "/proc/$pid/status" || skip 'this folder is mounted nosuid'
            refused 'no control socket' mtpool ctl "$pid" report
        else
            until mtpool ctl "$pid" profile --pool gpu >out; do kill -0 "$pid"; done
            says out 'heap profile:'
            kill "$pid"
        fi
    done
}

top_shows_states_sizes_and_sites() {
    start_holder control=on,profile=on
    refused 'no pool is called "gpu"' mtpool top "$pid" --pool gpu
    run 0 mtpool top "$pid" --frames 2 --interval 0.01
    check "$(grep -c '^allocated  *4[0-9][0-9]\.[0-9]* MiB' out) == 2"
    grep -q '256 B  *4[01][0-9]\{4\}  *10[01]\.[0-9]* MiB' out || fail 'no size class of 256 bytes'
    says out 'small_blocks < load_tables < main'
}

top_fits_a_terminal_and_quits() {
    need tmux
    start_holder control=on,profile=on
    terminal() { tmux -S "$PWD/tmux" -f /dev/null "$@"; }
    await() {
        for _ in {1..200}; do
            terminal capture-pane -p >out
            if grep -q "$1" out; then return; fi
            sleep 0.05
        done
        fail "the terminal never shows $1"
    }
    terminal new-session -d -x 80 -y 16 "mtpool top $pid; echo status \$?; sleep 20" 3>&-
    trap 'terminal kill-server' EXIT
    await 'small_blocks < load_tables'
    [[ $(head -n 1 out) == "process $pid, pool \"malloc\""* ]] || fail 'the heading has scrolled away'
    terminal send-keys q
    await 'status 0'
}

jemalloc_cases() {
    "$@" "$top_builddir/tests/operators/jemalloc" >out || fail 'the program failed'
    if grep -q '^not ok' out || ! grep -q '^ok' out; then fail "a case fails under: $*"; fi
}

jemallocs_calls_work() {
    for options in check=off check=on alignment=8 padding=32 profile=on,sample=16K \
        profile=paused; do
        jemalloc_cases preloaded $options
    done
    # Guarded blocks are not in the figures.
    TAP_SKIP=figures_follow_the_heap_and_a_purge jemalloc_cases preloaded guard=3
}

jemalloc_itself_passes_those_cases() {
    [[ -z $(env LD_PRELOAD=libjemalloc.so.2 true 2>&1) ]] || skip 'jemalloc is not installed'
    jemalloc_cases env LD_PRELOAD=libjemalloc.so.2
    jemalloc_cases env LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=prof:true,prof_active:false
}

redis_tells_the_truth() {
    need redis-server
    ldd "$(command -v redis-server)" | grep jemalloc || skip 'this Redis has no shared jemalloc'
    redis() { redis-cli -s redis.sock "$@" | tr -d '\r'; }
    info() { redis info memory | sed -n "s/^$1://p"; }
    # Redis reads the allocator's figures ten times a second.
    await() {
        for _ in {1..200}; do
            value=$(info "$1" 2>/dev/null) || value=0
            if test "${value:-0}" "$2" "$3"; then return; fi
            sleep 0.05
        done
        fail "$1 is $(info "$1"), not $2 $3"
    }
    preloaded decay=never timeout 60 redis-server --port 0 --unixsocket redis.sock --save '' \
        --enable-debug-command yes >log &
    trap 'redis shutdown nosave' EXIT
    await used_memory -gt 0
    redis debug populate 100000 key 500
    used=$(info used_memory)
    await allocator_allocated -gt "$used"
    check "$(info allocator_allocated) < used + 2000000"
    check "$(info allocator_allocated) <= $(info allocator_active)"
    check "$(info allocator_active) <= $(info allocator_resident)"
    check "$(info allocator_resident) < $(info used_memory_rss) + 4000000"
    redis memory malloc-stats >out
    says out 'pool "malloc"'
    redis flushall sync
    [[ $(redis memory purge) == OK ]]
    await allocator_resident -lt 8000000
    await used_memory_rss -lt $((used / 2))
}

run_cases every_reader_finds_the_sites running_out_leaves_a_profile the_unwinder_may_allocate \
    a_sample_without_a_stack_names_its_caller the_unwinder_is_loaded_only_when_needed \
    ctl_reports_sets_and_trims ctl_explains_its_refusals a_set_user_id_program_has_no_socket \
    top_shows_states_sizes_and_sites top_fits_a_terminal_and_quits jemallocs_calls_work \
    jemalloc_itself_passes_those_cases redis_tells_the_truth
