#!/usr/bin/env bash
# Runs the programs here on the simulated driver, with the drop-in cudaMalloc and without it.
# shellcheck source=../tool/harness.sh
. "${top_srcdir:?}/tests/tool/harness.sh"

library=$top_builddir/.libs/libmtpool-cuda.so
programs=$top_builddir/tests/interposer
export LD_LIBRARY_PATH=$top_builddir/tests/sim/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
unset MTPOOL_CUDA MTPOOL_CUDA_PINNED
MIB=1048576

need_program() {
    [[ -x $programs/$1 ]] || skip "$1 needs the CUDA toolkit"
}

passes_alone() {
    need_program "$1"
    "$programs/$1"
}

passes_preloaded() {
    need_program "$1"
    LD_PRELOAD=$library "$programs/$1"
}

# scripted OPTIONS COMMAND...: runs the commands of scripted.c on devices of 16 GiB.
scripted() {
    need_program scripted
    printf '%s\n' "${@:2}" >commands
    MTPOOL_CUDA=$1 run 0 env LD_PRELOAD="$library" "$programs/scripted" 16384 <commands
}

# start_scripted OPTIONS: descriptor 3 then takes its commands.
start_scripted() {
    need_program scripted
    mkfifo input output
    MTPOOL_CUDA=$1 LD_PRELOAD=$library "$programs/scripted" 16384 <input >output &
    exec 3>input 4<output
}

# tell COMMAND...: waits until they are done, and sets pid and free.
tell() {
    printf '%s\n' "$@" i >&3
    read -r pid free <&4
}

the_rules_hold_without_the_library() { passes_alone rules; }
the_rules_hold_with_the_library() { passes_preloaded rules; }
look_ups_work_without_the_library() { passes_alone lookups; }
look_ups_work_with_the_library() { passes_preloaded lookups; }
programs_fit_without_the_library() { passes_alone fitting; }
the_same_programs_fit_with_the_library() { passes_preloaded fitting; }
memory_is_pooled() { passes_preloaded pooling; }

the_rules_hold_with_other_options() {
    MTPOOL_CUDA=direct_above=1M,alignment=4K,padding=32,reserve=64M,limit=100% passes_preloaded rules
    MTPOOL_CUDA=profile=on,sample=1,cache=32M,decay=1ms,background=on passes_preloaded rules
}

the_rules_hold_beside_the_drop_in_malloc() {
    need_program rules
    LD_PRELOAD="$top_builddir/.libs/libmtpool-malloc.so $library" "$programs/rules"
}

the_static_runtime_finds_the_library() {
    passes_alone static-runtime
    passes_preloaded static-runtime
}

the_shared_runtime_finds_the_library() {
    passes_alone shared-runtime
    passes_preloaded shared-runtime
}

a_process_without_cuda_is_unaffected() {
    local neighbour=$programs/.libs/neighbour.so preload
    "$programs/bystander" "$neighbour" >alone
    says alone 'a local library finds itself'
    MTPOOL_CUDA=control=on,nonsense run 0 env LD_PRELOAD="$library" "$programs/bystander" "$neighbour"
    diff alone out
    [[ ! -s err ]] || fail 'it has printed something'

    unset LD_LIBRARY_PATH # Now there is no driver to be found either.
    LD_PRELOAD=$neighbour "$programs/bystander" "$neighbour" >alone
    says alone 'getppid is wrapped'
    for preload in "$library $neighbour" "$neighbour $library"; do
        LD_PRELOAD=$preload "$programs/bystander" "$neighbour" | diff alone -
    done
}

only_the_drivers_names_and_dlsym_are_exported() {
    need nm
    nm -D --defined-only "$library" >out
    says out cuMemAlloc_v2
    if grep -v ' \(cu[A-Z].*\|dlsym\)$' out | grep ' T '; then fail 'it exports more'; fi
}

a_limit_fails_requests_and_says_why() {
    scripted ' "limit=25%," ' "a 1 $((3000 * MIB))" i "a 2 $((2000 * MIB))" 'f 1' \
        "a 2 $((2000 * MIB))" r "a 3 $((5000 * MIB))"
    grep -q ' 1096$' out || fail 'the free memory is not what the limit leaves'
    check "$(grep -c '^error 2' out) == 2 && $(figure 'peak MiB') == 3000"
    says err 'libmtpool-cuda: '
    says err 'limit'
}

pinned_memory_has_its_own_limit() {
    MTPOOL_CUDA_PINNED=limit=8M scripted '' "p 1 $((6 * MIB))" "p 2 $((4 * MIB))" "a 3 $((9 * MIB))"
    check "$(grep -c '^error 2' out) == 1"
    says out "for $((4 * MIB)) bytes"
    says err cuda-pinned:0
}

bad_options_are_reported_and_the_program_runs() {
    scripted limit=much 'a 1 1000' 'f 1' 'a 1 1000'
    says err 'ignores MTPOOL_CUDA'
    says err 'option limit cannot be "much"'
    check "$(figure 'driver calls') == 1"
}

a_limit_holds_during_a_capture() {
    scripted limit=100M "a 1 $((80 * MIB))" 'f 1' c "a 1 $((60 * MIB))" "a 2 $((50 * MIB))" e
    check "$(grep -c '^error 2' out) == 1 && $(figure 'peak MiB') == 80"
    says out "for $((50 * MIB)) bytes"
}

a_limit_is_room_for_idle_memory() {
    local commands=() size
    for size in 100 200 300 100 200 300; do commands+=("a 1 $((size * MIB))" 'f 1'); done
    scripted '' "${commands[@]}"
    check "$(figure 'peak MiB') == 300"
    scripted limit=1G "${commands[@]}"
    check "$(figure 'driver calls') == 3"
}

a_trace_replays() {
    scripted trace=trace 'a 1 1000' "a 2 $((5 * MIB))" 'f 1' 'f 2'
    check "$(grep -c '^[af] ' trace) == 4"
    says trace " $((5 * MIB))"
    run 0 mtpool replay trace
}

a_second_device_keeps_its_limit_without_the_trace() {
    scripted trace=trace,limit=1G 'a 1 1000' 'd 1' "a 2 $((2000 * MIB))"
    says err 'pool "cuda:1" ignores the trace'
    says out 'error 2'
}

a_profile_names_the_call_site() {
    need google-pprof
    scripted profile=heap,sample=1 "a 1 $((100 * MIB))" "a 2 $((50 * MIB))" 'f 2' r
    run 0 google-pprof --text "$programs/scripted" heap
    grep -q '^ *100\.0 100\.0%.* allocate_block' out || fail 'the site does not hold 100 MiB'
}

top_and_ctl_reach_the_program() {
    start_scripted control=on
    tell "a 1 $((100 * MIB))" "a 2 $((50 * MIB))" 'f 2'
    check "$free == 16384 - 100"
    run 0 mtpool top "$pid"
    says out 'pool "cuda:0" on "cuda:0"'
    says out 'reserved 150.0 MiB'

    tell c
    mtpool ctl "$pid" trim >out 2>err || true
    tell e
    run 0 mtpool ctl "$pid" trim
    run 0 mtpool ctl "$pid" set limit=1G --pool cuda:0
    tell
    check "$free == 1024 - 100"
    exec 3>&-
    cat <&4 >out
    check "$(figure 'held MiB') == 100"
}

run_cases the_rules_hold_without_the_library the_rules_hold_with_the_library \
    the_rules_hold_with_other_options the_rules_hold_beside_the_drop_in_malloc \
    look_ups_work_without_the_library look_ups_work_with_the_library memory_is_pooled \
    programs_fit_without_the_library the_same_programs_fit_with_the_library \
    the_static_runtime_finds_the_library the_shared_runtime_finds_the_library \
    a_process_without_cuda_is_unaffected only_the_drivers_names_and_dlsym_are_exported \
    a_limit_fails_requests_and_says_why pinned_memory_has_its_own_limit \
    bad_options_are_reported_and_the_program_runs \
    a_limit_holds_during_a_capture a_limit_is_room_for_idle_memory a_trace_replays \
    a_second_device_keeps_its_limit_without_the_trace a_profile_names_the_call_site \
    top_and_ctl_reach_the_program
