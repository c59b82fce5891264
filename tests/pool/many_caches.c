/* One thread with thousands of caches, and a process with many pools. */
#include "pool/pool.h"
#include "support/process.h"
#include "support/rig.h"
#include "support/threads.h"

#include <sys/mman.h>

enum {
    STREAMS = 2000,
    POOLS = 40
};

static void take_turns(const struct queue *queues, size_t rounds)
{
    for (size_t i = 0; i < rounds * STREAMS; i++) {
        mtpool_stream *stream = queues[i % STREAMS].stream;
        CHECK_OK(mtpool_free_async(stream, MUST(mtpool_alloc_async(stream, SMALL))));
    }
}

/* A stream without a bin would send each block behind a fence, and search all queues for the next.
 */
static void each_of_many_streams_gets_a_part_of_the_budget(void)
{
    struct rig rig = rig_open("cache=12M");
    static struct queue queues[STREAMS];
    for (size_t i = 0; i < STREAMS; i++)
        queues[i] = queue_open(&rig);
    take_turns(queues, 4);
    uint64_t searches = rig_step_runs(&rig, "search");
    take_turns(queues, 8);
    CHECK_EQ(rig_step_runs(&rig, "search"), searches);
    CHECK_LE(STATS_AT_REST(rig.pool).pending, 12 * MIB);
}

static void use_each(void *pools, size_t index)
{
    (void)index;
    for (mtpool **pool = pools; pool < (mtpool **)pools + POOLS; pool++)
        CHECK_OK(mtpool_free(*pool, MUST(mtpool_alloc(*pool, SMALL))));
}

static void caches_serve_one_pool_after_another(void)
{
    size_t when_warm = 0;
    for (size_t round = 0; round < 40; round++) {
        mtpool *pools[POOLS];
        for (size_t i = 0; i < POOLS; i++)
            pools[i] = MUST(mtpool_create("host", "decay=never"));
        use_each(pools, 0);
        run_threads(2, use_each, pools);
        for (size_t i = 0; i < POOLS; i++) {
            CHECK_EQ(STATS_AT_REST(pools[i]).allocated, 0);
            CHECK_OK(mtpool_destroy(pools[i]));
        }
        when_warm = round == 9 ? process_figure("VmRSS") : when_warm;
    }
    if (!UNDER_SANITIZER)
        CHECK_LE(process_figure("VmRSS"), when_warm + 2048);
}

/* The idle pool's own record is made unreadable, so a visit would end the process. */
static void decay_does_not_visit_an_idle_pool(void)
{
    struct rig busy = rig_open("decay=10ms,background=on");
    struct rig idle = rig_open("decay=10ms,background=on");
    rig_warm(&idle, SMALL);
    CHECK_EVENTUALLY(stats_of(idle.pool).reserved == 0);
    /* Each of these takes a period of decay, and a pool falls asleep after two. */
    for (size_t round = 0; round < 40; round++) {
        if (round == 30)
            CHECK(!mprotect(idle.pool, sizeof *idle.pool, PROT_NONE));
        rig_warm(&busy, SMALL);
        CHECK_EVENTUALLY(stats_of(busy.pool).reserved == 0);
    }
    CHECK(!mprotect(idle.pool, sizeof *idle.pool, PROT_READ | PROT_WRITE));
    rig_warm(&idle, SMALL);
    CHECK_EVENTUALLY(stats_of(idle.pool).reserved == 0);
}

TAP_MAIN(TAP_VARIANT(each_of_many_streams_gets_a_part_of_the_budget, "gpu"),
         TAP_CASE(caches_serve_one_pool_after_another),
         TAP_VARIANT(decay_does_not_visit_an_idle_pool, "host"))
