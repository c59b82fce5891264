/* Lowering the limit while other threads work. */
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>

static struct rig rig;
static atomic_bool done;
static struct sleeper *grower;

static void take_and_free(void *size, size_t index)
{
    (void)index;
    void *block = mtpool_alloc(rig.pool, *(size_t *)size);
    CHECK(block || mtpool_last_status() == MTPOOL_LIMIT_EXCEEDED);
    done = block != NULL;
    CHECK_OK(mtpool_free(rig.pool, block));
}

/* The request is refused room at once, and then waits to learn which limit holds. */
static void grow_during_the_trim(void *size, enum fake_call call)
{
    if ((call != FAKE_FREE && call != FAKE_DECOMMIT) || grower)
        return;
    grower = sleeper_start(take_and_free, size);
    CHECK_EVENTUALLY(rig_step_runs(&rig, "every_hole") || sleeper_is_asleep(grower));
}

static void lower_with_a_request_under_way(size_t live, mtpool_status outcome)
{
    size_t size = 32 * MIB;
    rig = rig_open("growth=0");
    rig_alloc(&rig, live);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 16 * MIB)));
    fake_device_observe(rig.device, grow_during_the_trim, &size);
    CHECK_STATUS(mtpool_configure(rig.pool, "limit=16M"), outcome);
    sleeper_join(grower);
    CHECK_EQ(done, outcome != MTPOOL_OK);
    rig_close(&rig);
}

static void the_pool_does_not_grow_behind_the_trim(void)
{
    lower_with_a_request_under_way(8 * MIB, MTPOOL_OK);
}

static void no_request_fails_on_a_limit_that_is_refused(void)
{
    lower_with_a_request_under_way(24 * MIB, MTPOOL_LIMIT_EXCEEDED);
}

enum {
    THREADS = 4,
    BLOCKS = 16,
    LARGEST = 250000
};

static atomic_uint steps;

static void replace_blocks(void *seed, size_t index)
{
    (void)index;
    uint64_t random = random_seed((uintptr_t)seed);
    void *blocks[BLOCKS] = {0};
    for (; !done; steps++) {
        void **block = &blocks[random_below(&random, BLOCKS)];
        CHECK_OK(mtpool_free(rig.pool, *block));
        *block = rig_alloc(&rig, 1 + random_below(&random, LARGEST));
    }
}

/* The threads never have more than 16 MB live, but their caches take far more. */
static void it_succeeds_under_load_when_the_live_bytes_fit(void)
{
    rig = rig_open(NULL);
    struct sleeper *threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = sleeper_start(replace_blocks, (void *)i);
    for (int round = 0; round < 5; round++) {
        unsigned before = steps;
        CHECK_EVENTUALLY(steps - before > 20000);
        CHECK_OK(mtpool_configure(rig.pool, "limit=24M"));
        CHECK_LE(stats_of(rig.pool).reserved, 24 * MIB);
        CHECK_OK(mtpool_configure(rig.pool, "limit=none"));
    }
    done = true;
    for (size_t i = 0; i < THREADS; i++)
        sleeper_join(threads[i]);
    rig_close(&rig);
}

TAP_MAIN(ON_FAKES(the_pool_does_not_grow_behind_the_trim),
         ON_FAKES(no_request_fails_on_a_limit_that_is_refused),
         ON_MEMORIES(it_succeeds_under_load_when_the_live_bytes_fit),
         ON_GPUS(it_succeeds_under_load_when_the_live_bytes_fit))
