/* Giving memory back on request. */
#include "support/process.h"
#include "support/rig.h"
#include "support/threads.h"

#include <string.h>

static void warm_both(void *rig, size_t index)
{
    (void)index;
    for (SMALL_AND_LARGE(size))
        rig_warm(rig, size);
}

static void trimming_empties_every_threads_cache(void)
{
    struct rig rig = rig_open(NULL);
    for (int round = 0; round < 3; round++) {
        struct sleeper *sleeper = sleeper_start(warm_both, &rig);
        warm_both(&rig, 0);
        sleeper_await(sleeper);
        CHECK_OK(mtpool_trim(rig.pool, 0));
        CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 0);
        sleeper_join(sleeper);
    }
    rig_close(&rig);
}

static void trimming_stops_at_what_is_to_be_kept(void)
{
    struct rig rig = rig_open("min_chunk=2M,growth=0,cache=0");
    void *blocks[16];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(&rig, 2 * MIB);
    for (size_t i = 1; i < COUNT_OF(blocks); i++)
        CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    CHECK_OK(mtpool_trim(rig.pool, SIZE_MAX));
    CHECK_EQ(STATS_AT_REST(rig.pool).free, 30 * MIB);
    CHECK_OK(mtpool_trim(rig.pool, 11 * MIB));
    CHECK_LE(STATS_AT_REST(rig.pool).free, 11 * MIB);
    CHECK_GE(stats_of(rig.pool).free, 10 * MIB);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 2 * MIB);
    rig_close(&rig);
}

static void pages_between_live_blocks_go_back(void)
{
    struct rig rig = rig_open("cache=0");
    rig_alloc(&rig, MIB);
    void *hole = rig_alloc(&rig, 30 * MIB);
    rig_alloc(&rig, MIB);
    CHECK_OK(mtpool_free(rig.pool, hole));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 2 * GRANULE);
    rig_alloc(&rig, 30 * MIB);
    CHECK_LE(STATS_AT_REST(rig.pool).reserved, 32 * MIB + GRANULE);
    rig_close(&rig);
}

static void the_kernel_gets_host_memory_back(void)
{
    if (UNDER_SANITIZER)
        tap_skip("shadow memory stays resident");
    struct rig rig = rig_open(NULL);
    void *block = memset(rig_alloc(&rig, 64 * MIB), 1, 64 * MIB);
    rig_alloc(&rig, SMALL);
    size_t resident = process_figure("VmRSS") * KIB;
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_LE(process_figure("VmRSS") * KIB, resident - 56 * MIB);
    rig_close(&rig);
}

static void metadata_does_not_pile_up(void)
{
    struct rig rig = rig_open(NULL);
    size_t early = 0;
    for (int round = 0; round < 3000; round++) {
        for (SMALL_AND_LARGE(size))
            CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, size)));
        CHECK_OK(mtpool_trim(rig.pool, 0));
        if (round == 100)
            early = stats_of(rig.pool).metadata;
    }
    CHECK_LE(stats_of(rig.pool).metadata, early + early / 4);
    rig_close(&rig);
}

static void the_map_shrinks_with_the_pool(void)
{
    struct rig rig = rig_open(NULL);
    void *neighbour = rig_alloc(&rig, SMALL);
    for (int round = 0; round < 3; round++) {
        void *block = rig_alloc(&rig, GIB);
        size_t metadata = stats_of(rig.pool).metadata;
        CHECK_OK(mtpool_free(rig.pool, block));
        CHECK_OK(mtpool_trim(rig.pool, 0));
        CHECK_LE(stats_of(rig.pool).metadata, metadata - 256 * KIB);
        CHECK_STATUS(mtpool_free(rig.pool, block), MTPOOL_BAD_POINTER);
    }
    CHECK_OK(mtpool_free(rig.pool, neighbour));
    rig_close(&rig);
}

static void descriptors_of_blocks_long_gone_go_back(void)
{
    enum {
        BLOCKS = 200000
    };
    if (UNDER_THREAD_SANITIZER)
        tap_skip("its shadow memory stays resident");
    static void *blocks[BLOCKS];
    mtpool *pool = MUST(mtpool_create("host", "decay=never,huge_pages=off"));
    size_t before = process_figure("RssAnon");
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = MUST(mtpool_alloc(pool, 40000));
    size_t grown = process_figure("RssAnon") - before;
    for (size_t i = 0; i < BLOCKS; i++)
        CHECK_OK(mtpool_free(pool, blocks[i]));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_LE(process_figure("RssAnon") - before, grown / 4);
}

TAP_MAIN(TAP_CASE(descriptors_of_blocks_long_gone_go_back), ON_PLAIN(the_map_shrinks_with_the_pool),
         ON_MEMORIES(trimming_empties_every_threads_cache),
         ON_MEMORIES(trimming_stops_at_what_is_to_be_kept),
         ON_VIRTUAL(pages_between_live_blocks_go_back),
         TAP_VARIANT(the_kernel_gets_host_memory_back, "host"),
         ON_MEMORIES(metadata_does_not_pile_up))
