/* The options limit, max_alloc and reserve. */
#include "support/rig.h"

#include <unistd.h>

static void the_limit_is_reached_and_never_passed(void)
{
    struct rig rig = rig_open("limit=16M");
    CHECK_EQ(rig_exhaust(&rig, LARGE, 0), 16 * MIB);
    CHECK_EQ(mtpool_last_status(), MTPOOL_LIMIT_EXCEEDED);
    CHECK_GE(rig_exhaust(&rig, SMALL, 0), 15 * MIB);
    CHECK_EQ(rig_exhaust(&rig, 16 * MIB, 0), 16 * MIB);
    CHECK_EQ(stats_of(rig.pool).peak_reserved, 16 * MIB);
    if (rig.device)
        CHECK_EQ(fake_device_peak_bytes(rig.device), 16 * MIB);
    rig_close(&rig);
}

static void a_tiny_limit_still_serves_small_blocks(void)
{
    struct rig rig = rig_open("limit=64K");
    for (size_t size = 16; size <= 32 * KIB; size *= 2)
        CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, size)));
    rig_close(&rig);
}

static void a_limit_may_be_a_share_of_the_device(void)
{
    struct rig rig = rig_open_bounded(200 * MIB, "limit=90%");
    CHECK_EQ(stats_of(rig.pool).limit, 180 * MIB);
    CHECK_OK(mtpool_configure(rig.pool, "limit=12.5%"));
    CHECK_EQ(stats_of(rig.pool).limit, 25 * MIB);
    rig_close(&rig);

    rig = rig_open(NULL);
    CHECK_FAILS(mtpool_configure(rig.pool, "limit=90%"), MTPOOL_INVALID_ARGUMENT, "limit");
    rig_close(&rig);
}

static void lowering_the_limit_trims_first(void)
{
    struct rig rig = rig_open("min_chunk=2M,growth=0");
    void *kept = rig_alloc(&rig, 8 * MIB);
    rig_warm(&rig, 4 * MIB);
    CHECK_OK(mtpool_configure(rig.pool, "limit=8M"));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 8 * MIB);
    CHECK_FAILS(mtpool_configure(rig.pool, "limit=6M"), MTPOOL_LIMIT_EXCEEDED, "limit");
    CHECK_EQ(stats_of(rig.pool).limit, 8 * MIB);
    CHECK_NULL(mtpool_alloc(rig.pool, SMALL), MTPOOL_LIMIT_EXCEEDED, "limit");
    CHECK_OK(mtpool_configure(rig.pool, "limit=10M"));
    rig_alloc(&rig, SMALL);
    CHECK_OK(mtpool_free(rig.pool, kept));
    rig_close(&rig);
}

static void max_alloc_refuses_at_once(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_NULL(mtpool_alloc(rig.pool, 1024 * GIB + 1), MTPOOL_LIMIT_EXCEEDED, "max_alloc");
    for (SMALL_AND_LARGE(size))
        rig_warm(&rig, size);
    size_t cached = STATS_AT_REST(rig.pool).cached;
    CHECK_NULL(mtpool_alloc(rig.pool, 1024 * GIB + 1), MTPOOL_LIMIT_EXCEEDED, "max_alloc");
    CHECK_EQ(STATS_AT_REST(rig.pool).cached, cached);

    CHECK_OK(mtpool_configure(rig.pool, "max_alloc=1000"));
    void *block = rig_alloc(&rig, 1000);
    CHECK_NULL(mtpool_alloc(rig.pool, 1001), MTPOOL_LIMIT_EXCEEDED, "max_alloc");
    CHECK_NULL(mtpool_alloc(rig.pool, LARGE), MTPOOL_LIMIT_EXCEEDED, "max_alloc");
    CHECK_NULL(mtpool_alloc_with(rig.pool, 1001, REQUEST()), MTPOOL_LIMIT_EXCEEDED, "max_alloc");
    CHECK_FAILS(mtpool_resize(rig.pool, block, LARGE), MTPOOL_LIMIT_EXCEEDED, "max_alloc");
    rig_close(&rig);
}

static void the_reserve_is_taken_at_creation_and_kept(void)
{
    struct rig rig = rig_open("reserve=8M");
    mtpool_stats fresh = STATS_AT_REST(rig.pool);
    CHECK_EQ(fresh.reserved, 8 * MIB);
    CHECK_EQ(fresh.largest_free, 8 * MIB);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 32 * MIB)));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 8 * MIB);
    MUST(mtpool_alloc_with(rig.pool, 8 * MIB, REQUEST(.flags = MTPOOL_NO_GROW)));
    rig_close(&rig);
}

static void a_fixed_pool_never_calls_the_back_end_again(void)
{
    struct rig rig = rig_open("reserve=8M,limit=8M");
    uint64_t calls = fake_device_calls(rig.device, FAKE_ANY_CALL);
    CHECK_EQ(rig_exhaust(&rig, LARGE, 0), 8 * MIB);
    CHECK_GE(rig_exhaust(&rig, SMALL, 0), 7 * MIB);
    CHECK_EQ(mtpool_last_status(), MTPOOL_LIMIT_EXCEEDED);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(fake_device_calls(rig.device, FAKE_ANY_CALL), calls);
    rig_close(&rig);
}

static void a_fixed_pool_may_have_an_odd_size(void)
{
    struct rig rig = rig_open("reserve=5000000,limit=5000000");
    rig_alloc(&rig, 4 * MIB);
    rig_close(&rig);
}

static void a_reserve_that_cannot_be_had_fails_the_creation(void)
{
    struct rig rig = rig_open_bounded(16 * MIB, "reserve=4M");
    const mtpool_backend *table = fake_device_backend(rig.device);
    CHECK_NULL(mtpool_create_custom(table, rig.device, "reserve=8M,limit=4M"),
               MTPOOL_INVALID_ARGUMENT, "reserve");
    CHECK_NULL(mtpool_create_custom(table, rig.device, "reserve=32M"), MTPOOL_OUT_OF_MEMORY, "");
    CHECK_NE(mtpool_configure(rig.pool, "limit=2M"), MTPOOL_OK);
    rig_close(&rig);
}

enum {
    ENTRIES = 16000,
    ENTRY_SIZE = 4096
};

/* With no trim: a request that runs out purges the slabs itself. */
static void pages_that_have_gone_back_do_not_count(void)
{
    static void *entries[ENTRIES];
    struct rig rig = rig_open("limit=64M,decay=never");
    for (size_t i = 0; i < ENTRIES; i++)
        entries[i] = rig_alloc(&rig, ENTRY_SIZE);
    for (size_t i = 0; i < ENTRIES; i++)
        if (i % 8)
            CHECK_OK(mtpool_free(rig.pool, entries[i]));
    if (getpagesize() != ENTRY_SIZE)
        tap_skip("with larger pages, each has a live block");
    void *large = rig_alloc(&rig, 48 * MIB);
    CHECK_LE(STATS_AT_REST(rig.pool).reserved, 57 * MIB);

    size_t taken_again = 0;
    while (mtpool_alloc(rig.pool, ENTRY_SIZE))
        CHECK_LE(++taken_again * ENTRY_SIZE, 9 * MIB);
    CHECK_GE(taken_again * ENTRY_SIZE, 7 * MIB);
    CHECK_LE(STATS_AT_REST(rig.pool).peak_reserved, 64 * MIB);

    CHECK_OK(mtpool_free(rig.pool, large));
    for (size_t i = 0; i < ENTRIES; i += 8)
        CHECK_OK(mtpool_free(rig.pool, entries[i]));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, taken_again * ENTRY_SIZE);
    rig_close(&rig);
}

TAP_MAIN(TAP_VARIANT(pages_that_have_gone_back_do_not_count, "host"),
         ON_MEMORIES(the_limit_is_reached_and_never_passed),
         ON_PLAIN(a_tiny_limit_still_serves_small_blocks),
         ON_FAKES(a_limit_may_be_a_share_of_the_device),
         ON_MEMORIES(lowering_the_limit_trims_first), ON_MEMORIES(max_alloc_refuses_at_once),
         ON_MEMORIES(the_reserve_is_taken_at_creation_and_kept),
         ON_FAKES(a_fixed_pool_never_calls_the_back_end_again),
         ON_MEMORIES(a_fixed_pool_may_have_an_odd_size),
         ON_FAKES(a_reserve_that_cannot_be_had_fails_the_creation))
