/* The callback at the top of the ladder. */
#include "support/rig.h"

#include <mtpool/resource.h>

struct hoard {
    mtpool *pool;
    void *blocks[8];
    size_t count;
    unsigned calls;
    mtpool_pressure latest;
};

static struct rig open_full(struct hoard *hoard, mtpool_pressure_fn *callback)
{
    struct rig rig = rig_open("limit=16M,min_chunk=2M,growth=0");
    hoard->pool = rig.pool;
    CHECK_OK(mtpool_on_pressure(rig.pool, callback, hoard));
    while (hoard->count < COUNT_OF(hoard->blocks))
        hoard->blocks[hoard->count++] = rig_alloc(&rig, 2 * MIB);
    CHECK_EQ(hoard->calls, 0);
    return rig;
}

static int insist(void *context, const mtpool_pressure *pressure)
{
    struct hoard *hoard = context;
    CHECK_EQ(pressure->struct_size, sizeof *pressure);
    CHECK(pressure->pool == hoard->pool);
    CHECK_EQ(pressure->attempt, hoard->calls++);
    hoard->latest = *pressure;
    return 1;
}

static int give_up(void *context, const mtpool_pressure *pressure)
{
    return !insist(context, pressure);
}

static int evict_one(void *context, const mtpool_pressure *pressure)
{
    struct hoard *hoard = context;
    CHECK_OK(mtpool_free(hoard->pool, hoard->blocks[--hoard->count]));
    return insist(context, pressure);
}

static void the_callback_evicts_until_the_request_fits(void)
{
    struct hoard hoard = {0};
    struct rig rig = open_full(&hoard, evict_one);
    rig_alloc(&rig, 5 * MIB + 1);
    CHECK_EQ(hoard.calls, 3);
    CHECK_EQ(hoard.latest.size, 5 * MIB + 1);
    CHECK_EQ(hoard.latest.cause, MTPOOL_LIMIT_EXCEEDED);
    CHECK_EQ(stats_of(rig.pool).failed_allocs, 0);
    rig_close(&rig);
}

static void retries_end_after_sixteen_or_on_request(void)
{
    struct hoard hoard = {0};
    struct rig rig = open_full(&hoard, insist);
    CHECK_NULL(mtpool_alloc(rig.pool, SMALL), MTPOOL_LIMIT_EXCEEDED, "limit");
    CHECK_EQ(hoard.calls, 16);
    hoard.calls = 0;
    CHECK_OK(mtpool_on_pressure(rig.pool, give_up, &hoard));
    CHECK(!mtpool_alloc(rig.pool, SMALL));
    CHECK_EQ(hoard.calls, 1);
    CHECK(!mtpool_alloc(rig.pool, SIZE_MAX));
    CHECK_OK(mtpool_on_pressure(rig.pool, NULL, NULL));
    CHECK(!mtpool_alloc(rig.pool, SMALL));
    CHECK_EQ(hoard.calls, 1);
    rig_close(&rig);
}

static int call_everything(void *context, const mtpool_pressure *pressure)
{
    CHECK_NULL(mtpool_alloc(pressure->pool, LARGE), MTPOOL_LIMIT_EXCEEDED, "limit");
    CHECK_OK(mtpool_trim(pressure->pool, 0));
    STATS_AT_REST(pressure->pool);
    CHECK_OK(mtpool_on_pressure(pressure->pool, call_everything, context));
    CHECK_OK(mtpool_configure(pressure->pool, "limit=32M"));
    return insist(context, pressure);
}

static void the_callback_may_use_the_pool_and_is_not_reentered(void)
{
    struct hoard hoard = {0};
    struct rig rig = open_full(&hoard, call_everything);
    rig_alloc(&rig, LARGE);
    CHECK_EQ(hoard.calls, 1);
    rig_close(&rig);
}

static void the_cause_may_be_the_back_end(void)
{
    struct rig rig = rig_open_bounded(16 * MIB, NULL);
    struct hoard hoard = {.pool = rig.pool};
    CHECK_OK(mtpool_on_pressure(rig.pool, give_up, &hoard));
    CHECK_NULL(mtpool_alloc(rig.pool, 20 * MIB), MTPOOL_OUT_OF_MEMORY, "");
    CHECK_EQ(hoard.latest.cause, MTPOOL_OUT_OF_MEMORY);
    rig_close(&rig);
}

static int count_call(void *calls, const mtpool_pressure *pressure)
{
    (void)pressure;
    ++*(unsigned *)calls;
    return 0;
}

/* Both first ask for more than they need. */
static void a_region_or_private_pool_that_succeeds_reports_nothing(void)
{
    struct rig rig = rig_open("limit=21M");
    unsigned calls = 0;
    CHECK_OK(mtpool_on_pressure(rig.pool, count_call, &calls));
    mtpool *private_pool = MUST(mtpool_create_private(rig.pool, NULL, NULL, "min_chunk=64M"));
    MUST(mtpool_alloc(private_pool, 8 * MIB));
    CHECK_EQ(calls + stats_of(rig.pool).failed_allocs + stats_of(private_pool).failed_allocs, 0);
    mtpool_region *region = MUST(mtpool_region_create(rig.pool));
    while (mtpool_region_alloc(region, 20000, 0))
        CHECK_EQ(calls + stats_of(rig.pool).failed_allocs, 0);
    CHECK_EQ(calls, 1);
    CHECK_EQ(stats_of(rig.pool).failed_allocs, 1);
    CHECK_OK(mtpool_destroy(private_pool));
    rig_close(&rig);
}

TAP_MAIN(ON_MEMORIES(a_region_or_private_pool_that_succeeds_reports_nothing),
         ON_MEMORIES(the_callback_evicts_until_the_request_fits),
         ON_MEMORIES(retries_end_after_sixteen_or_on_request),
         ON_MEMORIES(the_callback_may_use_the_pool_and_is_not_reentered),
         ON_FAKES(the_cause_may_be_the_back_end))
