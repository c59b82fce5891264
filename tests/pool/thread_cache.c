/* What shows from outside of the promise that a cache hit is private, and of the cache's budget. */
#include "support/process.h"
#include "support/rig.h"
#include "support/seccomp.h"
#include "support/threads.h"

#include <stdlib.h>
#include <unistd.h>

static void a_hit_makes_no_driver_call(void)
{
    struct rig rig = rig_open(NULL);
    for (SMALL_AND_LARGE(size)) {
        rig_warm(&rig, size);
        uint64_t calls = fake_device_calls(rig.device, FAKE_ANY_CALL);
        size_t shared = STATS_AT_REST(rig.pool).free;
        void *block = rig_alloc(&rig, size);
        CHECK_EQ(STATS_AT_REST(rig.pool).free, shared);
        CHECK_OK(mtpool_free(rig.pool, block));
        CHECK(rig_alloc(&rig, size) == block);
        CHECK_EQ(fake_device_calls(rig.device, FAKE_ANY_CALL), calls);
    }
    rig_close(&rig);
}

static void a_hit_makes_no_system_call(void)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers make system calls of their own");
    mtpool *pool = MUST(mtpool_create("host", NULL));
    struct rig rig = {.pool = pool};
    for (SMALL_AND_LARGE(size))
        rig_warm(&rig, size);
    forbid_system_calls();
    for (SMALL_AND_LARGE(size))
        rig_warm(&rig, size);
    _exit(EXIT_SUCCESS);
}

static void a_large_block_asked_for_once_is_exact_and_not_cached(void)
{
    struct rig rig = rig_open(NULL);
    void *block = rig_alloc(&rig, LARGE + 4 * KIB);
    CHECK_EQ(mtpool_usable_size(rig.pool, block), LARGE + 4 * KIB);
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_EQ(STATS_AT_REST(rig.pool).cached, 0);
    rig_close(&rig);
}

static void warm_large_sizes(const struct rig *rig)
{
    for (size_t size = 4 * MIB; size >= 64 * KIB; size -= size / 3)
        rig_warm(rig, size);
}

static void the_budget_bounds_what_a_thread_keeps(void)
{
    struct rig rig = rig_open("cache=1M");
    warm_large_sizes(&rig);
    CHECK_LE(STATS_AT_REST(rig.pool).cached, MIB);
    rig_close(&rig);
}

static void a_size_that_is_no_longer_used_gives_up_the_budget(void)
{
    struct rig rig = rig_open("cache=1280K,reserve=16M");
    rig_warm(&rig, MIB);
    CHECK_EQ(STATS_AT_REST(rig.pool).cached, MIB);
    for (int round = 0; round < 40000; round++)
        CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, MIB / 2)));
    CHECK_EQ(STATS_AT_REST(rig.pool).cached, MIB / 2);
    rig_close(&rig);
}

static void caches_can_be_turned_off_and_on(void)
{
    struct rig rig = rig_open("cache=0");
    warm_large_sizes(&rig);
    CHECK_EQ(STATS_AT_REST(rig.pool).cached, 0);
    CHECK_OK(mtpool_configure(rig.pool, "cache=64M"));
    warm_large_sizes(&rig);
    CHECK_NE(STATS_AT_REST(rig.pool).cached, 0);
    CHECK_OK(mtpool_configure(rig.pool, "cache=0"));
    warm_large_sizes(&rig);
    CHECK_EQ(STATS_AT_REST(rig.pool).cached, 0);
    rig_close(&rig);
}

struct conveyor {
    mtpool *pool;
    void *blocks[4096];
};

static void consume(void *context, size_t index)
{
    (void)index;
    struct conveyor *conveyor = context;
    for (size_t i = 0; i < COUNT_OF(conveyor->blocks); i++)
        CHECK_OK(mtpool_free(conveyor->pool, conveyor->blocks[i]));
}

static void blocks_travel_back_from_consumer_to_producer(void)
{
    struct rig rig = rig_open(NULL);
    static struct conveyor conveyor;
    conveyor.pool = rig.pool;
    struct sleeper *consumers[32];
    for (size_t round = 0; round < COUNT_OF(consumers); round++) {
        for (size_t i = 0; i < COUNT_OF(conveyor.blocks); i++)
            conveyor.blocks[i] = rig_alloc(&rig, 4 * KIB);
        consumers[round] = sleeper_start(consume, &conveyor);
        sleeper_await(consumers[round]);
    }
    CHECK_LE(STATS_AT_REST(rig.pool).reserved, 4 * KIB * COUNT_OF(conveyor.blocks) * 4);
    for (size_t round = 0; round < COUNT_OF(consumers); round++)
        sleeper_join(consumers[round]);
    rig_close(&rig);
}

TAP_MAIN(ON_PLAIN(a_size_that_is_no_longer_used_gives_up_the_budget),
         ON_FAKES(a_hit_makes_no_driver_call), ON_GPUS(a_hit_makes_no_driver_call),
         TAP_CASE(a_hit_makes_no_system_call),
         ON_MEMORIES(a_large_block_asked_for_once_is_exact_and_not_cached),
         ON_MEMORIES(the_budget_bounds_what_a_thread_keeps),
         ON_MEMORIES(caches_can_be_turned_off_and_on),
         ON_MEMORIES(blocks_travel_back_from_consumer_to_producer))
