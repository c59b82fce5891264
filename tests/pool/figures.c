/* Statistics and the text report. */
#include "support/rig.h"
#include "support/threads.h"

#include <string.h>

static void a_new_pool_holds_nothing(void)
{
    struct rig rig = rig_open(NULL);
    mtpool_stats stats = STATS_AT_REST(rig.pool);
    CHECK_EQ(stats.peak_reserved + stats.chunks + stats.backend_allocs + stats.failed_allocs, 0);
    CHECK_EQ(stats.limit, SIZE_MAX);
    rig_close(&rig);
}

static void counters_match_the_devices(void)
{
    struct rig rig = rig_open("limit=64M");
    for (size_t size = 256; size <= 64 * MIB; size *= 8) {
        CHECK_OK(mtpool_free_deferred(rig.pool, rig_alloc(&rig, size)));
        CHECK_OK(mtpool_trim(rig.pool, 0));
    }
    CHECK(!mtpool_alloc(rig.pool, 65 * MIB));
    CHECK(!mtpool_alloc(rig.pool, SIZE_MAX));
    mtpool_stats stats = STATS_AT_REST(rig.pool);
    struct fake_device *device = rig.device;
    CHECK_EQ(stats.backend_allocs,
             fake_device_calls(device, FAKE_ALLOC) + fake_device_calls(device, FAKE_COMMIT));
    CHECK_EQ(stats.backend_frees,
             fake_device_calls(device, FAKE_FREE) + fake_device_calls(device, FAKE_DECOMMIT));
    CHECK_EQ(stats.synchronizations, fake_device_calls(device, FAKE_SYNCHRONIZE));
    CHECK_EQ(stats.peak_reserved, fake_device_peak_bytes(device));
    CHECK_EQ(stats.failed_allocs, 2);
    CHECK_NE(stats.metadata, 0);
    rig_close(&rig);
}

static void keep_some(void *rig, size_t index)
{
    (void)index;
    for (SMALL_AND_LARGE(size)) {
        rig_warm(rig, size);
        rig_alloc(rig, size);
        rig_warm(rig, size);
    }
}

static void sleeping_and_ended_threads_are_counted(void)
{
    struct rig rig = rig_open(NULL);
    struct sleeper *sleeper = sleeper_start(keep_some, &rig);
    run_threads(3, keep_some, &rig);
    sleeper_await(sleeper);
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 4 * (SMALL + LARGE));
    sleeper_join(sleeper);
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 4 * (SMALL + LARGE));
    rig_close(&rig);
}

static void figures_fit_older_and_newer_callers(void)
{
    struct rig rig = rig_open("reserve=4M");
    mtpool_stats stats[2];
    memset(stats, 0xff, sizeof stats);
    CHECK_OK(mtpool_get_stats(rig.pool, stats, offsetof(mtpool_stats, allocated)));
    CHECK_EQ(stats[0].peak_reserved, 4 * MIB);
    CHECK_EQ(stats[0].allocated, SIZE_MAX);
    CHECK_OK(mtpool_get_stats(rig.pool, stats, sizeof stats));
    CHECK_EQ(stats[1].reserved + stats[1].bad_frees, 0);
    rig_close(&rig);
}

static char report[1 << 16];

static void append(void *pool_to_use, const char *text, size_t length)
{
    CHECK(strlen(report) + length < sizeof report);
    strncat(report, text, length);
    if (pool_to_use) {
        CHECK_OK(mtpool_free(pool_to_use, MUST(mtpool_alloc(pool_to_use, 3 * MIB))));
        CHECK_OK(mtpool_trim(pool_to_use, 0));
        CHECK_OK(mtpool_destroy(MUST(mtpool_create("host", NULL))));
    }
}

static const char *text_of(mtpool *pool, mtpool *pool_to_use)
{
    *report = '\0';
    CHECK_OK(mtpool_report(pool, MTPOOL_FORMAT_TEXT, append, pool_to_use));
    return report;
}

static void looking_disturbs_nothing(void)
{
    struct rig rig = rig_open_bounded(64 * MIB, NULL);
    keep_some(&rig, 0);
    CHECK_OK(mtpool_free_deferred(rig.pool, rig_alloc(&rig, 2 * LARGE)));
    uint64_t calls = fake_device_calls(rig.device, FAKE_ANY_CALL);
    mtpool_stats before = stats_of(rig.pool);
    text_of(rig.pool, NULL);
    mtpool_stats after = stats_of(rig.pool);
    CHECK_EQ(after.cached, before.cached);
    CHECK_EQ(after.pending, before.pending);
    CHECK_EQ(fake_device_calls(rig.device, FAKE_ANY_CALL), calls);
    rig_close(&rig);
}

static void a_report_covers_one_pool_or_all(void)
{
    struct rig first = rig_open("name=weights");
    struct rig second = rig_open("name=scratch");
    rig_alloc(&first, 37 * MIB);
    CHECK_CONTAINS(text_of(first.pool, NULL), "weights");
    CHECK_CONTAINS(report, "fake");
    CHECK_CONTAINS(report, "37");
    CHECK(!strstr(report, "scratch"));
    CHECK_CONTAINS(text_of(NULL, NULL), "weights");
    CHECK_CONTAINS(report, "scratch");
    rig_close(&first);
    CHECK(!strstr(text_of(NULL, NULL), "weights"));
    CHECK_FAILS(mtpool_report(second.pool, (mtpool_format)99, append, NULL),
                MTPOOL_INVALID_ARGUMENT, "format");
    rig_close(&second);
}

static void the_writer_may_call_the_library(void)
{
    struct rig rig = rig_open("name=busy");
    CHECK_CONTAINS(text_of(rig.pool, rig.pool), "busy");
    CHECK_CONTAINS(text_of(NULL, rig.pool), "busy");
    rig_close(&rig);
}

TAP_MAIN(ON_MEMORIES(a_new_pool_holds_nothing), ON_FAKES(counters_match_the_devices),
         ON_GPUS(counters_match_the_devices), ON_MEMORIES(sleeping_and_ended_threads_are_counted),
         ON_PLAIN(figures_fit_older_and_newer_callers), ON_GPUS(looking_disturbs_nothing),
         ON_PLAIN(a_report_covers_one_pool_or_all), ON_MEMORIES(the_writer_may_call_the_library))
