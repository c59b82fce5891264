/* Living in a process that is not ours: its filter, its descriptors, its threads and its limits. */
#include "suite.h"

#include "support/seccomp.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTBEGIN(clang-analyzer-unix.Malloc) */

static void use_every_path(void *context, size_t index)
{
    (void)context;
    churn(index, 2000, 2 * MIB);
    void *blocks[24];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = filled_block(MIB, 1);
    for (size_t size = 4 * MIB; size <= 32 * MIB; size *= 2)
        CHECK(blocks[0] = realloc(blocks[0], size));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
    free(calloc(8, MIB));
}

/* All of these are in systemd's @system-service, and none in @resources or @privileged, which
 * services often take away. None opens or reads a file. */
static void a_services_filter_kills_nothing(void)
{
    static const unsigned calls[] = {
        SYS_mmap,
        SYS_munmap,
        SYS_mremap,
        SYS_mprotect,
        SYS_madvise,
        SYS_munlock,
        SYS_membarrier,
        SYS_futex,
        SYS_set_robust_list,
        SYS_clone,
        SYS_exit,
        SYS_exit_group,
        SYS_getpid,
        SYS_gettid,
        SYS_tgkill,
        SYS_prctl,
        SYS_prlimit64,
        SYS_getcpu,
        SYS_sched_yield,
        SYS_sched_getaffinity,
        SYS_clock_gettime,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_rt_sigaction,
        SYS_rt_sigprocmask,
        SYS_write,
#ifdef SYS_clone3
        SYS_clone3,
        SYS_rseq,
#endif
    };
    struct fresh fresh = {.options = "decay=40ms"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    allow_only_system_calls(calls, COUNT_OF(calls));
    use_every_path(NULL, 0);
    struct sleeper *sleeper = sleeper_start(use_every_path, NULL);
    sleeper_await(sleeper);
    CHECK_EVENTUALLY(mallinfo2().arena < 4 * MIB);
    sleep_ms(600);
    sleeper_join(sleeper);
    malloc_trim(0);
    _exit(EXIT_SUCCESS);
}

static void leave_memory_unused(void *context, size_t index)
{
    (void)context, (void)index;
    free(filled_block(64 * MIB, 1));
    churn(0, 500, MIB);
}

static void a_program_is_single_again_once_its_threads_end(void)
{
    size_t before = resident_bytes();
    for (int round = 0; round < 3; round++) {
        struct sleeper *sleeper = sleeper_start(leave_memory_unused, NULL);
        sleeper_await(sleeper);
        CHECK_EQ(thread_count(), 3);
        sleeper_join(sleeper);
        CHECK_EVENTUALLY(thread_count() == 1);
        CHECK_LE(resident_bytes(), before + 4 * MIB);
    }
}

static bool sleeps_for_good(long thread)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%ld/status", thread);
    uint64_t wakings = proc_field(path, "voluntary_ctxt_switches:", 10);
    sleep_ms(600);
    return proc_field(path, "voluntary_ctxt_switches:", 10) == wakings;
}

static void an_idle_process_is_left_asleep_until_it_frees(void)
{
    struct fresh fresh = {.options = "decay=40ms"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    void *block = filled_block(64 * MIB, 1);
    long thread = provoke_background_thread();
    for (int tries = 0; !sleeps_for_good(thread); tries++)
        CHECK_LE(tries, 10);
    free(block);
    CHECK_EVENTUALLY(resident_bytes() < 32 * MIB);
}

static size_t address_space(void)
{
    return proc_field("/proc/self/status", "VmSize:", 10) * KIB;
}

/* mlockall() and a core dump take all of that. */
static void a_small_program_reserves_little(void)
{
    struct fresh fresh = {0};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    size_t before = address_space();
    uintptr_t first = (uintptr_t)filled_block(100, 1);
    filled_block(20 * KIB, 1);
    /* The address map has a leaf for each 4 GiB that the heap reaches into. */
    bool is_at_a_boundary = (first - 8 * MIB) / (4 * GIB) != (first + 8 * MIB) / (4 * GIB);
    CHECK_LE(address_space(), before + 7 * MIB + (is_at_a_boundary ? 3 * MIB : 0));
}

static void check_fills_the_limit(size_t size, size_t limit)
{
    pid_t child = fork();
    if (child) {
        check_exits_cleanly(child);
        return;
    }
    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}));
    size_t obtained = 0;
    while (malloc(size))
        obtained += size;
    CHECK_GE(obtained, limit / 10 * 9);
    _exit(EXIT_SUCCESS);
}

static void nine_tenths_of_an_address_limit_can_be_had(void)
{
    static const size_t sizes[] = {KIB, 20 * KIB, 300 * KIB, 3 * MIB, 9 * MIB, 33 * MIB};
    churn(0, 200, 64 * KIB);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        check_fills_the_limit(sizes[i], GIB);
}

static void growing_is_linear_up_to_a_limit(void)
{
    struct fresh fresh = {.address_space = 256 * MIB};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    size_t size = 0;
    size_t moved = 0;
    for (char *block = NULL, *larger; (larger = realloc(block, size + 16 * KIB)); block = larger) {
        moved += larger == block ? 0 : size;
        CHECK(!size || larger[size - 1] == 7);
        size += 16 * KIB;
        larger[size - 1] = 7;
    }
    CHECK_GE(size, 100 * MIB);
    CHECK_LE(moved, 24 * size);
}

/* A program's own filter lists what it knows that malloc calls, even when that fails. */
static void one_thread_makes_only_the_calls_of_glibcs_malloc(void)
{
    static const unsigned calls[] = {SYS_mmap,  SYS_munmap,        SYS_mremap, SYS_madvise,
                                     SYS_futex, SYS_clock_gettime, SYS_write,  SYS_exit_group};
    struct fresh fresh = {.options = "decay=4ms"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    free(filled_block(100, 1));
    allow_only_system_calls(calls, COUNT_OF(calls));
    use_every_path(NULL, 0);
    free(realloc(filled_block(5 * MIB, 1), 200 * MIB));
    free(malloc(1000 * GIB));
    malloc_trim(0);
    _exit(EXIT_SUCCESS);
}

/* Under vm.overcommit_memory=2 the machine is charged for every writable address. */
static void writable_addresses_follow_the_live_bytes(void)
{
    size_t before = proc_field("/proc/self/status", "VmData:", 10) * KIB;
    for (size_t live = 3 * MIB; live < 2 * GIB; live += 3 * MIB) {
        CHECK(malloc(3 * MIB));
        size_t charged = proc_field("/proc/self/status", "VmData:", 10) * KIB - before;
        CHECK_LE(charged, live + live / 5 + 64 * MIB);
    }
}

static void churn_with_growth_and_release(void)
{
    static void *blocks[2000];
    uint64_t random = random_seed(0);
    for (size_t step = 0; step < 100000; step++) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];
        size_t size = 1 + random_below(&random, step % 64 ? 16 * KIB : 8 * MIB);
        if (step % 3)
            free(*block);
        CHECK(*block = step % 3 == 0   ? realloc(*block, size)
                       : step % 3 == 1 ? malloc(size)
                                       : calloc(1, size));
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        free(blocks[i]);
        blocks[i] = NULL;
    }
}

static volatile uintptr_t top_of_fiber;

/* A signal's alternate stack stands in for a fiber's, because musl has no makecontext(). */
static void churn_on_fiber(int number)
{
    (void)number;
    top_of_fiber = (uintptr_t)__builtin_dwarf_cfa();
    churn_with_growth_and_release();
}

/* The first round binds the program's own symbols, which takes far more stack. */
static void a_fibers_small_stack_is_enough(void)
{
    static char stack[256 * KIB];
    churn_with_growth_and_release();
    stack_t fiber = {.ss_sp = memset(stack, 1, sizeof stack), .ss_size = sizeof stack};
    struct sigaction action = {.sa_handler = churn_on_fiber, .sa_flags = SA_ONSTACK};
    CHECK(!sigaltstack(&fiber, NULL) && !sigaction(SIGUSR1, &action, NULL) && !raise(SIGUSR1));
    size_t untouched = 0;
    while (stack[untouched] == 1)
        untouched++;
    size_t used = top_of_fiber - (uintptr_t)&stack[untouched];
    printf("# %zu bytes of stack\n", used);
#if defined __OPTIMIZE__ && !defined MTP_DEBUG
    CHECK_LE(used, 4 * KIB);
#else
    CHECK_LE(used, 16 * KIB);
#endif
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */

const struct tap_case guest_cases[] = {
    TAP_CASE(a_services_filter_kills_nothing),
    TAP_CASE(a_program_is_single_again_once_its_threads_end),
    TAP_CASE(an_idle_process_is_left_asleep_until_it_frees),
    TAP_CASE(a_small_program_reserves_little),
    TAP_CASE(nine_tenths_of_an_address_limit_can_be_had),
    TAP_CASE(growing_is_linear_up_to_a_limit),
    TAP_CASE(one_thread_makes_only_the_calls_of_glibcs_malloc),
    TAP_CASE(writable_addresses_follow_the_live_bytes),
    TAP_CASE(a_fibers_small_stack_is_enough),
    {0},
};
