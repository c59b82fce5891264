/* Requests that make no sense, and how failures are told. */
#include "support/rig.h"
#include "support/threads.h"

#include <stdio.h>
#include <string.h>

static void sizes_that_would_wrap_around(void)
{
    static const char *const options[] = {NULL, "padding=32", "alignment=64K",
                                          "max_alloc=16000000T"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct rig rig = rig_open(options[i]);
        void *block = rig_alloc(&rig, LARGE);
        size_t allocated = STATS_AT_REST(rig.pool).allocated;
        for (unsigned bit = 0; bit < 64; bit++) {
            size_t size = SIZE_MAX - ((size_t)1 << bit) + 1;
            CHECK(!mtpool_alloc(rig.pool, size));
            CHECK(mtpool_last_status() == MTPOOL_LIMIT_EXCEEDED ||
                  mtpool_last_status() == MTPOOL_OUT_OF_MEMORY);
            CHECK(!mtpool_alloc_with(rig.pool, size, REQUEST(.alignment = MIB)));
            CHECK(!mtpool_alloc_with(rig.pool, size, REQUEST(.padding = MIB)));
            CHECK_NE(mtpool_resize(rig.pool, block, size), MTPOOL_OK);
        }
        CHECK(!mtpool_alloc_with(rig.pool, 1, REQUEST(.padding = SIZE_MAX)));
        CHECK(!mtpool_alloc_with(rig.pool, 1, REQUEST(.padding = SIZE_MAX / 2 + 1)));
        CHECK(!mtpool_alloc_with(rig.pool, 1, REQUEST(.alignment = SIZE_MAX / 2 + 1)));
        CHECK_EQ(STATS_AT_REST(rig.pool).allocated, allocated);
        rig_close(&rig);
    }
}

static void bad_alignments_and_flags(void)
{
    static const size_t alignments[] = {3, 24, 4097, SIZE_MAX};
    struct rig rig = rig_open(NULL);
    for (size_t i = 0; i < COUNT_OF(alignments); i++)
        CHECK_NULL(mtpool_alloc_with(rig.pool, 1, REQUEST(.alignment = alignments[i])),
                   MTPOOL_INVALID_ARGUMENT, "alignment");
    for (unsigned bit = 3; bit < 64; bit++)
        CHECK_NULL(mtpool_alloc_with(rig.pool, 1, REQUEST(.flags = (uint64_t)1 << bit)),
                   MTPOOL_INVALID_ARGUMENT, "flag");
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

static void requests_from_older_and_newer_callers(void)
{
    struct rig rig = rig_open(NULL);
    mtpool_request older;
    memset(&older, 0xff, sizeof older);
    older.struct_size = offsetof(mtpool_request, padding);
    older.flags = 0;
    older.alignment = 8 * KIB;
    CHECK_EQ((uintptr_t)MUST(mtpool_alloc_with(rig.pool, 1, &older)) % (8 * KIB), 0);
    older.struct_size = 0;
    CHECK_NULL(mtpool_alloc_with(rig.pool, 1, &older), MTPOOL_INVALID_ARGUMENT, "size");

    struct {
        mtpool_request known;
        char unknown[24];
    } newer = {.known.struct_size = sizeof newer};
    MUST(mtpool_alloc_with(rig.pool, 1, &newer.known));
    newer.unknown[23] = 1;
    CHECK_NULL(mtpool_alloc_with(rig.pool, 1, &newer.known), MTPOOL_INVALID_ARGUMENT, "");
    rig_close(&rig);
}

static void null_pools_and_streams(void)
{
    mtpool_block_info info;
    mtpool_stats stats;
    size_t run = 0;
    CHECK_NULL(mtpool_alloc(NULL, 1), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_alloc_with(NULL, 1, REQUEST()), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_alloc_async(NULL, 1), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_stream_attach(NULL, &run), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_graph_pool_create(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_EQ(mtpool_usable_size(NULL, &run), 0);
    const mtpool_status answers[] = {
        mtpool_configure(NULL, "cache=0"),
        mtpool_destroy(NULL),
        mtpool_free(NULL, &run),
        mtpool_free_idle(NULL, &run),
        mtpool_free_deferred(NULL, &run),
        mtpool_free_async(NULL, &run),
        mtpool_resize(NULL, &run, 1),
        mtpool_stream_detach(NULL),
        mtpool_record_use(NULL, &run),
        mtpool_capture_begin(NULL, NULL),
        mtpool_capture_end(NULL),
        mtpool_graph_pool_destroy(NULL),
        mtpool_trim(NULL, 0),
        mtpool_on_pressure(NULL, NULL, NULL),
        mtpool_query(NULL, &run, &info, sizeof info),
        mtpool_adjacent_free(NULL, &run, &run, &run),
        mtpool_get_stats(NULL, &stats, sizeof stats),
        mtpool_set_chunk_hooks(NULL, NULL, NULL),
    };
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        if (answers[i] != MTPOOL_INVALID_ARGUMENT)
            tap_fail(__FILE__, __LINE__, "call %zu: %s", i, mtpool_status_name(answers[i]));
}

static void null_results(void)
{
    struct rig rig = rig_open(NULL);
    void *block = rig_alloc(&rig, LARGE);
    CHECK_FAILS(mtpool_get_stats(rig.pool, NULL, sizeof(mtpool_stats)), MTPOOL_INVALID_ARGUMENT,
                "");
    CHECK_FAILS(mtpool_query(rig.pool, block, NULL, sizeof(mtpool_block_info)),
                MTPOOL_INVALID_ARGUMENT, "");
    CHECK_FAILS(mtpool_report(rig.pool, MTPOOL_FORMAT_TEXT, NULL, NULL), MTPOOL_INVALID_ARGUMENT,
                "");
    rig_close(&rig);
}

static void fail_differently(void *pool, size_t index)
{
    CHECK_EQ(mtpool_last_status(), MTPOOL_OK);
    CHECK_EQ(*mtpool_last_error(), '\0');
    CHECK_FAILS(mtpool_free(pool, &index), MTPOOL_BAD_POINTER, "");
}

static void the_last_error_is_the_threads_own_and_outlasts_success(void)
{
    struct rig rig = rig_open("limit=8M");
    CHECK_NULL(mtpool_get("nowhere"), MTPOOL_INVALID_ARGUMENT, "nowhere");
    for (int successor = 0; successor < 3; successor++)
        run_threads(1, fail_differently, rig.pool);
    /* The second request succeeds only some way up the ladder. */
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 5 * MIB)));
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 7 * MIB)));
    CHECK_EQ(mtpool_last_status(), MTPOOL_INVALID_ARGUMENT);
    CHECK_CONTAINS(mtpool_last_error(), "nowhere");
    rig_close(&rig);
}

static void every_status_has_its_own_name(void)
{
    for (int status = MTPOOL_OK; status <= MTPOOL_NOT_READY + 1; status++)
        for (int other = MTPOOL_OK; other < status; other++)
            CHECK(strcmp(mtpool_status_name((mtpool_status)status),
                         mtpool_status_name((mtpool_status)other)) != 0);
    CHECK(mtpool_status_name((mtpool_status)-1));
    char of_headers[32];
    snprintf(of_headers, sizeof of_headers, "%d.%d.%d", MTPOOL_VERSION / 10000,
             MTPOOL_VERSION / 100 % 100, MTPOOL_VERSION % 100);
    CHECK_EQ(strcmp(mtpool_version(), of_headers), 0);
}

TAP_MAIN(ON_MEMORIES(sizes_that_would_wrap_around), ON_MEMORIES(bad_alignments_and_flags),
         ON_PLAIN(requests_from_older_and_newer_callers), TAP_CASE(null_pools_and_streams),
         ON_PLAIN(null_results),
         ON_MEMORIES(the_last_error_is_the_threads_own_and_outlasts_success),
         TAP_CASE(every_status_has_its_own_name))
