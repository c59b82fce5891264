/* Seeded workloads: no overlap, no early reuse, no false out-of-memory, exact figures at rest. */
#include "support/churn.h"

static void churn_and_empty(struct rig rig, struct churn_plan plan)
{
    churn(&rig, plan);
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 0);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 0);
    if (rig.device)
        CHECK_LE(fake_device_peak_bytes(rig.device), stats_of(rig.pool).limit);
    rig_close(&rig);
}

static void small_blocks(void)
{
    churn_and_empty(
        rig_open(NULL),
        (struct churn_plan){.threads = 4, .steps = 10000, .slots = 512, .largest = 512});
}

static void all_sizes_and_shapes(void)
{
    churn_and_empty(
        rig_open("direct_above=6M"),
        (struct churn_plan){
            .threads = 4, .steps = 5000, .slots = 128, .largest = 8 * MIB, .shaped = true});
}

/* The device refuses work on a block that lies in two of its chunks. */
static void in_chunks_that_touch(void)
{
    churn_and_empty(
        rig_open_bounded(4 * GIB, "virtual=off,min_chunk=2M,growth=0,direct_above=3M"),
        (struct churn_plan){
            .threads = 2, .steps = 5000, .slots = 32, .largest = 4 * MIB, .shaped = true});
}

static void amid_trims(void)
{
    churn_and_empty(
        rig_open(NULL),
        (struct churn_plan){
            .threads = 6, .steps = 2000, .slots = 32, .largest = 4 * MIB, .trim_every = 32});
}

static void amid_decay(void)
{
    struct rig rig = rig_open("decay=1ms,background=on");
    churn(&rig, (struct churn_plan){.threads = 3, .steps = 5000, .slots = 8, .largest = 4 * MIB});
    CHECK_OK(mtpool_destroy(rig.pool));
    if (rig.device)
        fake_device_destroy(rig.device);
}

/* Six blocks are live at most. Each keeps one chunk busy, or two pages, so there is always room. */
static const struct churn_plan tight = {
    .threads = 4, .steps = 2000, .slots = 2, .largest = GRANULE};

static void with_just_enough_under_the_limit(void)
{
    struct rig rig = rig_open("min_chunk=2M,growth=0");
    bool plain = rig.device && !rig.features.granularity;
    CHECK_OK(mtpool_configure(rig.pool, plain ? "limit=12M" : "limit=24M"));
    churn_and_empty(rig, tight);
}

static void with_just_enough_on_the_device(void)
{
    churn_and_empty(rig_open_bounded(12 * MIB, "virtual=off,min_chunk=2M,growth=0"), tight);
}

static void with_too_little(void)
{
    churn_and_empty(rig_open("limit=8M"), (struct churn_plan){.threads = 4,
                                                              .steps = 1000,
                                                              .slots = 32,
                                                              .largest = 4 * MIB,
                                                              .shaped = true,
                                                              .tolerated = MTPOOL_LIMIT_EXCEEDED});
}

/* Six blocks are live at most, and each keeps a chunk of its own or a shared one busy. */
static void with_direct_blocks_under_a_limit(void)
{
    struct rig rig = rig_open("direct_above=1M,min_chunk=2M,growth=0");
    bool plain = rig.device && !rig.features.granularity;
    CHECK_OK(mtpool_configure(rig.pool, plain ? "limit=12M" : "limit=24M"));
    churn_and_empty(rig, tight);
}

static void amid_captures(void)
{
    churn_and_empty(rig_open("direct_above=3M"),
                    (struct churn_plan){.threads = 3,
                                        .steps = 2000,
                                        .slots = 32,
                                        .largest = 4 * MIB,
                                        .trim_every = 64,
                                        .shaped = true,
                                        .captures = true,
                                        .tolerated = MTPOOL_NOT_READY});
}

static void in_nested_pools_that_run_out(void)
{
    struct rig root = rig_open("limit=24M");
    struct rig middle = rig_open_inside(&root, NULL);
    struct rig sibling = rig_open_inside(&middle, NULL);
    struct rig inner = rig_open_inside(&middle, NULL);
    rig_warm(&sibling, LARGE);
    churn(&inner, (struct churn_plan){.threads = 4,
                                      .steps = 600,
                                      .slots = 32,
                                      .largest = 4 * MIB,
                                      .trim_every = 64,
                                      .shaped = true,
                                      .tolerated = MTPOOL_OUT_OF_MEMORY});
    CHECK_NE(stats_of(inner.pool).failed_allocs, 0);
    CHECK_EQ(STATS_AT_REST(inner.pool).allocated, 0);
    CHECK_EQ(STATS_AT_REST(sibling.pool).reserved, 0);
    CHECK_OK(mtpool_destroy(inner.pool));
    CHECK_OK(mtpool_destroy(sibling.pool));
    CHECK_EQ(STATS_AT_REST(middle.pool).allocated, 0);
    CHECK_OK(mtpool_destroy(middle.pool));
    CHECK_EQ(STATS_AT_REST(root.pool).allocated, 0);
    rig_close(&root);
}

#define EVERYWHERE(test) ON_MEMORIES(test), ON_DEVICES(test)

TAP_MAIN(EVERYWHERE(small_blocks), EVERYWHERE(all_sizes_and_shapes), ON_GPUS(in_chunks_that_touch),
         EVERYWHERE(amid_trims), EVERYWHERE(amid_decay),
         EVERYWHERE(with_just_enough_under_the_limit), ON_PLAIN(with_just_enough_on_the_device),
         ON_GPUS(with_just_enough_on_the_device), EVERYWHERE(with_too_little),
         EVERYWHERE(with_direct_blocks_under_a_limit), ON_DEVICES(amid_captures),
         EVERYWHERE(in_nested_pools_that_run_out))
