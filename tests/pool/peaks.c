/* peak_allocated, and starting the peaks again. */
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <sched.h>

static struct rig rig;

static void the_peak_is_exact_without_caches(void)
{
    rig = rig_open("cache=0");
    uint64_t random = random_seed(0);
    void *blocks[32] = {0};
    size_t live = 0;
    size_t peak = 0;
    for (int step = 1; step <= 4000; step++) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];
        live -= *block ? mtpool_usable_size(rig.pool, *block) : 0;
        CHECK_OK(mtpool_free(rig.pool, *block));
        *block = rig_alloc(&rig, random_size(&random, 16, 4 * MIB));
        live += mtpool_usable_size(rig.pool, *block);
        peak = live > peak ? live : peak;
        if (step % 100 == 0) {
            CHECK_EQ(STATS_AT_REST(rig.pool).peak_allocated, peak);
            CHECK_OK(mtpool_reset_peaks(rig.pool));
            peak = live;
        }
    }
    rig_close(&rig);
}

static void take_and_free(void *context, size_t index)
{
    (void)context, (void)index;
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 16 * MIB)));
}

static void threads_that_take_turns_do_not_add_up(void)
{
    rig = rig_open(NULL);
    for (int turn = 0; turn < 8; turn++)
        run_threads(1, take_and_free, NULL);
    CHECK_EQ(STATS_AT_REST(rig.pool).peak_allocated, 16 * MIB);
    rig_close(&rig);
}

/* Each is in a group of its own, as far as there are groups. */
static void move_to_next_processor(const cpu_set_t *allowed)
{
    size_t next = (size_t)sched_getcpu();
    do
        next = (next + 1) % CPU_SETSIZE;
    while (!CPU_ISSET(next, allowed));
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(next, &one);
    CHECK_EQ(sched_setaffinity(0, sizeof one, &one), 0);
}

/* Such a block is counted out at its free, and once more when the other stream lets it go. Were
 * that in different shards, the next block could pass the peak unseen. */
static void a_block_that_two_streams_used_hides_no_record(void)
{
    rig = rig_open("cache=0");
    struct queue user = queue_open(&rig);
    cpu_set_t allowed;
    CHECK_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    for (int round = 0; round < 8; round++) {
        move_to_next_processor(&allowed);
        void *block = rig_alloc(&rig, 8 * MIB);
        fake_stream_hold(user.native);
        CHECK_OK(mtpool_record_use(user.stream, block));
        CHECK_OK(mtpool_free(rig.pool, block));
        CHECK_OK(mtpool_reset_peaks(rig.pool));
        fake_stream_release(user.native);
        CHECK_OK(mtpool_trim(rig.pool, 0));
        CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 4 * MIB)));
        CHECK_EQ(STATS_AT_REST(rig.pool).peak_allocated, 4 * MIB);
    }
    rig_close(&rig);
}

static void a_reset_starts_from_the_present(void)
{
    rig = rig_open("growth=0");
    rig_alloc(&rig, 4 * MIB);
    take_and_free(NULL, 0);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).peak_allocated, 20 * MIB);
    CHECK_OK(mtpool_reset_peaks(rig.pool));
    mtpool_stats stats = STATS_AT_REST(rig.pool);
    CHECK_EQ(stats.peak_allocated, 4 * MIB);
    CHECK_EQ(stats.peak_reserved, stats.reserved);
    CHECK_FAILS(mtpool_reset_peaks(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    rig_close(&rig);
}

static void fill_the_depot(void *context, size_t index)
{
    (void)context, (void)index;
    static void *blocks[4096];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(&rig, SMALL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_OK(mtpool_free(rig.pool, blocks[i]));
}

static void a_reset_forgets_what_ended_threads_have_freed(void)
{
    rig = rig_open(NULL);
    run_threads(1, fill_the_depot, NULL);
    CHECK_GE(stats_of(rig.pool).peak_allocated, 4096 * SMALL);
    CHECK_OK(mtpool_reset_peaks(rig.pool));
    CHECK_EQ(stats_of(rig.pool).peak_allocated, 0);
    rig_close(&rig);
}

TAP_MAIN(ON_GPUS(a_block_that_two_streams_used_hides_no_record),
         ON_PLAIN(a_reset_forgets_what_ended_threads_have_freed),
         ON_MEMORIES(the_peak_is_exact_without_caches),
         ON_MEMORIES(threads_that_take_turns_do_not_add_up),
         ON_MEMORIES(a_reset_starts_from_the_present))
