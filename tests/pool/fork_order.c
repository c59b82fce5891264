/* A child in which a new thread calls before any fork handler of ours has run, or where none does.
 */
#include "support/process.h"
#include "support/rig.h"
#include "support/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

static struct rig rig;
static bool starts_thread_in_handler;
static struct sleeper *newcomer;
static void *freed_by_newcomer;

static void use_pool(void *context, size_t index)
{
    (void)context, (void)index;
    rig_warm(&rig, SMALL);
    freed_by_newcomer = rig_alloc(&rig, SMALL);
    CHECK_OK(mtpool_free(rig.pool, freed_by_newcomer));
}

static void start_newcomer(void)
{
    newcomer = sleeper_start(use_pool, NULL);
    sleeper_await(newcomer);
}

static void early_child_handler(void)
{
    if (starts_thread_in_handler)
        start_newcomer();
}

static void register_before_the_library(void)
{
    pthread_atfork(NULL, NULL, early_child_handler);
}

__attribute__((section(".preinit_array"),
               used)) static void (*const run_early)(void) = register_before_the_library;

/* With one cache between them, each thread would get the block that the other has just freed. */
static void check_caches_are_apart(void *freed_by_survivor)
{
    if (!newcomer)
        start_newcomer();
    CHECK(freed_by_newcomer != freed_by_survivor);
    void *block = rig_alloc(&rig, SMALL);
    CHECK(block == freed_by_survivor);
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 0);
    sleeper_join(newcomer);
}

static void *open_and_cache_a_block(void)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers do not follow these forks");
    rig = rig_open(NULL);
    rig_warm(&rig, SMALL);
    void *block = rig_alloc(&rig, SMALL);
    CHECK_OK(mtpool_free(rig.pool, block));
    return block;
}

static void an_earlier_handler_starts_a_thread(void)
{
    void *block = open_and_cache_a_block();
    starts_thread_in_handler = true;
    run_in_child(check_caches_are_apart, block);
}

static void no_handler_runs(void)
{
    run_in_raw_child(check_caches_are_apart, open_and_cache_a_block());
}

static int allocate_in_parents_memory(void *unused)
{
    use_pool(unused, 0);
    return 0;
}

/* As in vfork(), the child runs as this thread, which has not used the pool yet. */
static void lend_thread_to_a_child(void *context, size_t index)
{
    (void)index;
    static char stack[256 * KIB] __attribute__((aligned(16)));
    int status = -1;
    pid_t child = clone(allocate_in_parents_memory, stack + sizeof stack,
                        CLONE_VM | CLONE_VFORK | SIGCHLD, context);
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

static void a_child_that_shares_memory_takes_no_cache(void)
{
    void *block = open_and_cache_a_block();
    struct sleeper *lender = sleeper_start(lend_thread_to_a_child, NULL);
    sleeper_await(lender);
    check_caches_are_apart(block);
    sleeper_join(lender);
}

TAP_MAIN(TAP_VARIANT(an_earlier_handler_starts_a_thread, "host"),
         TAP_VARIANT(no_handler_runs, "host"),
         TAP_VARIANT(a_child_that_shares_memory_takes_no_cache, "host"))
