/* Every call to the back end fails in turn. */
#include "support/churn.h"
#include "support/process.h"

static void check_recovered(const struct rig *rig)
{
    CHECK_EQ(STATS_AT_REST(rig->pool).allocated, 0);
    CHECK_EQ(stats_of(rig->pool).reserved, fake_device_bytes(rig->device));
    CHECK_OK(mtpool_trim(rig->pool, 0));
    mtpool_stats trimmed = STATS_AT_REST(rig->pool);
    CHECK_EQ(trimmed.reserved, 0);
    CHECK_GE(rig_exhaust(rig, 2 * MIB, 0) + 8 * MIB, trimmed.limit);
}

static void fail_each_call(mtpool_status status, uint64_t count)
{
    const struct churn_plan plan = {.threads = 1,
                                    .steps = 40,
                                    .slots = 6,
                                    .largest = 8 * MIB,
                                    .trim_every = 6,
                                    .shaped = true,
                                    .tolerated = status};
    if (UNDER_THREAD_SANITIZER)
        tap_skip("one thread at a time, and thousands of pools");
    uint64_t skip = 0;
    for (bool struck = true; struck; skip++) {
        struct rig rig = rig_open("limit=256M,min_chunk=2M,growth=0,direct_above=6M");
        fake_device_inject(rig.device, (struct fake_fault){FAKE_ANY_CALL, skip, count, status});
        churn(&rig, plan);
        struck = fake_device_heal(rig.device) != 0;
        check_recovered(&rig);
        rig_close(&rig);
    }
    CHECK_GE(skip, 4);
}

static void one_driver_error(void)
{
    fail_each_call(MTPOOL_DRIVER_ERROR, 1);
}

static void one_shortage(void)
{
    fail_each_call(MTPOOL_OUT_OF_MEMORY, 1);
}

static void errors_from_some_call_on(void)
{
    fail_each_call(MTPOOL_DRIVER_ERROR, FAKE_FOREVER);
}

static void faults_while_creating(void)
{
    struct rig rig = rig_open_bounded(64 * MIB, NULL);
    mtpool *pool = NULL;
    for (uint64_t skip = 0; !pool; skip++) {
        fake_device_inject(rig.device, (struct fake_fault){FAKE_ANY_CALL, skip, FAKE_FOREVER,
                                                           MTPOOL_DRIVER_ERROR});
        pool = mtpool_create_custom(fake_device_backend(rig.device), rig.device,
                                    "reserve=8M,limit=50%");
        if (fake_device_heal(rig.device)) {
            CHECK_NULL(pool, MTPOOL_DRIVER_ERROR, "");
            CHECK_EQ(fake_device_bytes(rig.device), 0);
        }
    }
    CHECK_OK(mtpool_destroy(pool));
    rig_close(&rig);
}

static void faults_while_destroying(void)
{
    for (uint64_t skip = 0, struck = 1; struck; skip++) {
        struct rig rig = rig_open("min_chunk=2M,growth=0");
        struct queue queue = queue_open(&rig);
        for (int i = 0; i < 3; i++)
            queue_alloc(&queue, 2 * MIB);
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, 2 * MIB)));
        fake_device_inject(rig.device,
                           (struct fake_fault){FAKE_ANY_CALL, skip, 1, MTPOOL_DRIVER_ERROR});
        mtpool_status status = mtpool_destroy(rig.pool);
        struck = fake_device_heal(rig.device);
        if (fake_device_bytes(rig.device) || status != MTPOOL_OK)
            CHECK_FAILS(status, MTPOOL_DRIVER_ERROR, "");
        fake_device_destroy(rig.device);
    }
}

static void a_driver_error_is_not_lack_of_memory(void)
{
    struct rig rig = rig_open(NULL);
    fake_device_inject(rig.device,
                       (struct fake_fault){FAKE_ANY_CALL, 0, FAKE_FOREVER, MTPOOL_DRIVER_ERROR});
    for (SMALL_AND_LARGE(size))
        CHECK_NULL(mtpool_alloc(rig.pool, size), MTPOOL_DRIVER_ERROR, "fake");
    fake_device_heal(rig.device);
    rig_close(&rig);
}

static void what_the_back_end_keeps_is_unusable(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 8 * MIB)));
    fake_device_inject(rig.device, (struct fake_fault){FAKE_FREE, 0, 1, MTPOOL_DRIVER_ERROR});
    CHECK_FAILS(mtpool_trim(rig.pool, 0), MTPOOL_DRIVER_ERROR, "");
    CHECK_EQ(STATS_AT_REST(rig.pool).unusable, fake_device_bytes(rig.device));
    rig_close(&rig);
}

static void a_failed_release_stops_no_other_and_is_made_again(void)
{
    for (uint64_t failing = 0; failing < 4; failing++) {
        struct rig rig = rig_open("limit=16M,min_chunk=2M,growth=0");
        void *blocks[8];
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = rig_alloc(&rig, 2 * MIB);
        for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
        enum fake_call call = rig.features.granularity ? FAKE_DECOMMIT : FAKE_FREE;
        fake_device_inject(rig.device, (struct fake_fault){call, failing, 1, MTPOOL_DRIVER_ERROR});
        CHECK_FAILS(mtpool_trim(rig.pool, 0), MTPOOL_DRIVER_ERROR, "MTPOOL_DRIVER_ERROR");
        CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 10 * MIB);
        rig_alloc(&rig, 8 * MIB);
        rig_close(&rig);
    }
}

TAP_MAIN(ON_FAKES(a_failed_release_stops_no_other_and_is_made_again),
         ON_GPUS(a_failed_release_stops_no_other_and_is_made_again), ON_FAKES(one_driver_error),
         ON_DEVICES(one_driver_error), ON_FAKES(one_shortage), ON_GPUS(one_shortage),
         ON_FAKES(errors_from_some_call_on), ON_DEVICES(errors_from_some_call_on),
         ON_FAKES(faults_while_creating), ON_GPUS(faults_while_destroying),
         ON_FAKES(a_driver_error_is_not_lack_of_memory),
         ON_PLAIN(what_the_back_end_keeps_is_unusable))
