/* How large new chunks are, and requests that get one of their own. */
#include "support/rig.h"

static size_t growth_for(const struct rig *rig, size_t size)
{
    size_t before = fake_device_bytes(rig->device);
    rig_alloc(rig, size);
    return fake_device_bytes(rig->device) - before;
}

static void a_chunk_is_at_least_the_request_and_min_chunk(void)
{
    struct rig rig = rig_open("min_chunk=8M,growth=0,max_overhead=1G,cache=0");
    CHECK_EQ(growth_for(&rig, 5 * MIB), 8 * MIB);
    CHECK_EQ(growth_for(&rig, 3 * MIB), 0);
    CHECK_EQ(growth_for(&rig, 11 * MIB), 11 * MIB);
    CHECK_EQ(growth_for(&rig, SMALL), 8 * MIB);
    CHECK_OK(mtpool_configure(rig.pool, "min_chunk=20M"));
    CHECK_EQ(growth_for(&rig, 9 * MIB), 20 * MIB);
    rig_close(&rig);
}

static void a_chunk_grows_with_the_bytes_held(void)
{
    struct rig rig = rig_open("min_chunk=1M,growth=0.5,max_overhead=1G,cache=0");
    CHECK_EQ(growth_for(&rig, 32 * MIB), 32 * MIB);
    CHECK_EQ(growth_for(&rig, 10 * MIB), 16 * MIB);
    CHECK_EQ(growth_for(&rig, 10 * MIB), 24 * MIB);
    CHECK_OK(mtpool_configure(rig.pool, "growth=2"));
    CHECK_EQ(growth_for(&rig, 20 * MIB), 144 * MIB);
    rig_close(&rig);
}

static void max_overhead_caps_both(void)
{
    struct rig rig = rig_open("min_chunk=64M,growth=4,max_overhead=3M,cache=0");
    CHECK_EQ(growth_for(&rig, 40 * MIB), 43 * MIB);
    CHECK_EQ(growth_for(&rig, 70 * MIB), 73 * MIB);
    CHECK_OK(mtpool_configure(rig.pool, "max_overhead=0"));
    CHECK_EQ(growth_for(&rig, 4 * MIB + 64 * KIB), 4 * MIB + 64 * KIB);
    rig_close(&rig);
}

static void a_chunk_shrinks_to_fit_the_limit_or_the_device(void)
{
    struct rig rig = rig_open("min_chunk=64M,max_overhead=1G,limit=10M");
    CHECK_LE(growth_for(&rig, 9 * MIB), 10 * MIB);
    rig_close(&rig);
    rig = rig_open_bounded(10 * MIB, "min_chunk=64M,max_overhead=1G");
    CHECK_LE(growth_for(&rig, 9 * MIB), 10 * MIB);
    CHECK_EQ(stats_of(rig.pool).failed_allocs, 0);
    rig_close(&rig);
}

static void no_grow_leaves_the_back_end_alone(void)
{
    struct rig rig = rig_open(NULL);
    for (SMALL_AND_LARGE(size))
        CHECK_NULL(mtpool_alloc_with(rig.pool, size, REQUEST(.flags = MTPOOL_NO_GROW)),
                   MTPOOL_OUT_OF_MEMORY, "");
    CHECK_EQ(fake_device_calls(rig.device, FAKE_ANY_CALL), 0);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 8 * MIB)));
    uint64_t calls = fake_device_calls(rig.device, FAKE_ANY_CALL);
    CHECK_GE(rig_exhaust(&rig, SMALL, MTPOOL_NO_GROW), 7 * MIB);
    CHECK_GE(rig_exhaust(&rig, LARGE, MTPOOL_NO_GROW), 7 * MIB);
    CHECK_EQ(fake_device_calls(rig.device, FAKE_ANY_CALL), calls);
    rig_close(&rig);
}

static void a_direct_block_has_a_chunk_of_its_own(void)
{
    struct rig rig = rig_open("direct_above=4M,reserve=32M");
    void *shared = rig_alloc(&rig, 4 * MIB);
    CHECK_EQ(stats_of(rig.pool).reserved, 32 * MIB);
    for (int round = 0; round < 100; round++) {
        void *direct = rig_alloc(&rig, 4 * MIB + 1);
        mtpool_stats with = STATS_AT_REST(rig.pool);
        CHECK_EQ(with.chunks, 2);
        CHECK_EQ(with.free, 28 * MIB);
        CHECK_LE(with.reserved, 36 * MIB + GRANULE);
        CHECK_OK(mtpool_free(rig.pool, direct));
        CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 32 * MIB);
        CHECK_STATUS(mtpool_free(rig.pool, direct), MTPOOL_BAD_POINTER);
    }
    CHECK_OK(mtpool_free(rig.pool, shared));
    rig_close(&rig);
}

static void direct_above_covers_cached_and_aligned_requests(void)
{
    struct rig rig = rig_open(NULL);
    for (SMALL_AND_LARGE(size))
        rig_warm(&rig, size);
    CHECK_OK(mtpool_configure(rig.pool, "direct_above=512"));
    for (SMALL_AND_LARGE(size)) {
        size_t chunks = stats_of(rig.pool).chunks;
        void *plain = rig_alloc(&rig, size);
        void *aligned = MUST(mtpool_alloc_with(rig.pool, size, REQUEST(.alignment = 8 * MIB)));
        CHECK_EQ((uintptr_t)aligned % (8 * MIB), 0);
        CHECK_EQ(STATS_AT_REST(rig.pool).chunks, chunks + 2);
        CHECK_OK(mtpool_free(rig.pool, plain));
        CHECK_OK(mtpool_free(rig.pool, aligned));
        CHECK_EQ(STATS_AT_REST(rig.pool).chunks, chunks);
    }
    rig_close(&rig);
}

TAP_MAIN(ON_PLAIN(a_chunk_is_at_least_the_request_and_min_chunk),
         ON_PLAIN(a_chunk_grows_with_the_bytes_held), ON_PLAIN(max_overhead_caps_both),
         ON_FAKES(a_chunk_shrinks_to_fit_the_limit_or_the_device),
         ON_FAKES(no_grow_leaves_the_back_end_alone),
         ON_MEMORIES(a_direct_block_has_a_chunk_of_its_own),
         ON_MEMORIES(direct_above_covers_cached_and_aligned_requests))
