/* A large request takes the smallest hole that fits, and free neighbours merge. */
#include "support/random.h"
#include "support/rig.h"

#include <string.h>

#define UNIT (64 * KIB)
#define FIXED_POOL "reserve=64M,limit=64M,cache=0"

enum {
    UNITS = 1024
};

static void check_adjacent(mtpool *pool, const void *block, size_t before, size_t after)
{
    size_t found_before = SIZE_MAX;
    size_t found_after = SIZE_MAX;
    CHECK_OK(mtpool_adjacent_free(pool, block, &found_before, &found_after));
    CHECK_EQ(found_before, before);
    CHECK_EQ(found_after, after);
}

static void neighbours_merge_from_both_sides(void)
{
    struct rig rig = rig_open(FIXED_POOL);
    void *first = rig_alloc(&rig, 1 * MIB);
    void *middle = rig_alloc(&rig, 2 * MIB);
    void *last = rig_alloc(&rig, 3 * MIB);
    rig_alloc(&rig, 58 * MIB);
    check_adjacent(rig.pool, middle, 0, 0);
    CHECK_OK(mtpool_free(rig.pool, first));
    CHECK_OK(mtpool_free(rig.pool, last));
    check_adjacent(rig.pool, middle, 1 * MIB, 3 * MIB);
    mtpool_stats apart = STATS_AT_REST(rig.pool);
    CHECK_EQ(apart.free_blocks, 2);
    CHECK_EQ(apart.smallest_free, 1 * MIB);
    CHECK_EQ(apart.largest_free, 3 * MIB);
    CHECK_OK(mtpool_free(rig.pool, middle));
    CHECK_EQ(STATS_AT_REST(rig.pool).free_blocks, 1);
    CHECK(rig_alloc(&rig, 6 * MIB) == first);
    rig_close(&rig);
}

static void chunks_that_touch_stay_apart(void)
{
    struct rig rig = rig_open_bounded(64 * MIB, "min_chunk=4M,growth=0,cache=0");
    char *first = rig_alloc(&rig, 4 * MIB);
    char *second = rig_alloc(&rig, 4 * MIB);
    CHECK(second == first + 4 * MIB);
    CHECK_OK(mtpool_free(rig.pool, first));
    check_adjacent(rig.pool, second, 0, 0);
    CHECK_OK(mtpool_free(rig.pool, second));
    CHECK_EQ(STATS_AT_REST(rig.pool).largest_free, 4 * MIB);
    rig_close(&rig);
}

static void check_growth_stops_at_the_next_chunk(const char *options)
{
    struct rig rig = rig_open_bounded(64 * MIB, options);
    char *first = rig_alloc(&rig, 4 * MIB);
    char *second = rig_alloc(&rig, 3 * MIB);
    CHECK(second == first + 4 * MIB);
    CHECK_OK(mtpool_free(rig.pool, second));
    CHECK_FAILS(mtpool_resize(rig.pool, first, 5 * MIB), MTPOOL_OUT_OF_MEMORY, "are not free");
    CHECK_EQ(mtpool_usable_size(rig.pool, first), 4 * MIB);
    rig_close(&rig);
}

static void a_block_never_grows_into_a_chunk_that_touches_its_own(void)
{
    check_growth_stops_at_the_next_chunk("min_chunk=4M,growth=0,cache=0");
    check_growth_stops_at_the_next_chunk("min_chunk=4M,growth=0,cache=0,direct_above=3500K");
}

static size_t free_run(const bool *used, size_t start)
{
    size_t end = start;
    while (end < UNITS && !used[end])
        end++;
    return end - start;
}

/* The lowest of the smallest holes that fit, or UNITS. */
static size_t best_hole(const bool *used, size_t units)
{
    size_t best = UNITS;
    size_t best_length = SIZE_MAX;
    for (size_t start = 0, length = 0; start < UNITS; start += length + 1) {
        length = free_run(used, start);
        if (length >= units && length < best_length) {
            best = start;
            best_length = length;
        }
    }
    return best;
}

static void placement_follows_a_brute_force_model(void)
{
    struct rig rig = rig_open(FIXED_POOL);
    char *base = rig_alloc(&rig, UNITS * UNIT);
    CHECK_OK(mtpool_free(rig.pool, base));
    bool used[UNITS] = {0};
    struct {
        size_t start;
        size_t units;
    } slots[128] = {0};
    uint64_t random = random_seed(0);

    for (int step = 0; step < 10000; step++) {
        size_t i = random_below(&random, COUNT_OF(slots));
        if (slots[i].units) {
            size_t start = slots[i].start;
            size_t before = 0;
            while (before < start && !used[start - before - 1])
                before++;
            check_adjacent(rig.pool, base + start * UNIT, before * UNIT,
                           free_run(used, start + slots[i].units) * UNIT);
            CHECK_OK(mtpool_free(rig.pool, base + start * UNIT));
            memset(&used[start], false, slots[i].units);
        }
        size_t units = random_size(&random, 1, 24);
        slots[i].start = best_hole(used, units);
        slots[i].units = slots[i].start < UNITS ? units : 0;
        char *block = mtpool_alloc_with(rig.pool, units * UNIT, REQUEST(.flags = MTPOOL_NO_GROW));
        CHECK_EQ(block, slots[i].units ? base + slots[i].start * UNIT : NULL);
        memset(&used[slots[i].start], true, slots[i].units);
    }
    rig_close(&rig);
}

static void the_best_hole_may_be_in_any_chunk(void)
{
    static const size_t sizes[] = {5 * MIB, 2 * MIB, 7 * MIB, 3 * MIB};
    struct rig rig = rig_open("min_chunk=1M,growth=0,cache=0");
    void *chunks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        chunks[i] = rig_alloc(&rig, sizes[i]);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        CHECK_OK(mtpool_free(rig.pool, chunks[i]));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        CHECK(rig_alloc(&rig, sizes[i] - UNIT) == chunks[i]);
    rig_close(&rig);
}

static void *alloc_whole_chunk(const struct rig *rig, size_t size, void *preferred)
{
    void *block = MUST(mtpool_alloc_with(
        rig->pool, size, REQUEST(.flags = MTPOOL_WHOLE_CHUNK, .preferred = preferred)));
    mtpool_block_info info;
    CHECK_OK(mtpool_query(rig->pool, block, &info, sizeof info));
    CHECK(info.chunk_base == block && info.chunk_size == size);
    return block;
}

static void a_whole_chunk_is_reused_only_at_its_own_size(void)
{
    struct rig rig = rig_open(NULL);
    for (SMALL_AND_LARGE(size)) {
        void *first = alloc_whole_chunk(&rig, 2 * size, NULL);
        CHECK_OK(mtpool_free(rig.pool, first));
        CHECK(alloc_whole_chunk(&rig, size, first) != first);
        CHECK(alloc_whole_chunk(&rig, 4 * size, first) != first);
        CHECK(alloc_whole_chunk(&rig, 2 * size, first) == first);
        CHECK(alloc_whole_chunk(&rig, 2 * size, first) != first);
    }
    rig_close(&rig);
}

static void one_free_chunk_can_be_trimmed(void)
{
    struct rig rig = rig_open(NULL);
    char *kept = alloc_whole_chunk(&rig, 2 * MIB, NULL);
    char *trimmed = alloc_whole_chunk(&rig, 4 * MIB, NULL);
    CHECK_FAILS(mtpool_trim_chunk(rig.pool, trimmed, 4 * MIB), MTPOOL_BAD_POINTER, "no free chunk");
    CHECK_OK(mtpool_free(rig.pool, kept));
    CHECK_OK(mtpool_free(rig.pool, trimmed));
    static const size_t wrong_sizes[] = {0, 1, MIB, 6 * MIB, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(wrong_sizes); i++)
        CHECK_EQ(mtpool_trim_chunk(rig.pool, trimmed, wrong_sizes[i]), MTPOOL_BAD_POINTER);
    CHECK_EQ(mtpool_trim_chunk(rig.pool, trimmed + MIB, 3 * MIB), MTPOOL_BAD_POINTER);
    CHECK_EQ(mtpool_trim_chunk(rig.pool, NULL, 4 * MIB), MTPOOL_BAD_POINTER);
    CHECK_OK(mtpool_trim_chunk(rig.pool, trimmed, 4 * MIB));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 2 * MIB);
    CHECK(alloc_whole_chunk(&rig, 2 * MIB, kept) == kept);
    rig_close(&rig);
}

static void whole_chunks_need_plain_memory(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_NULL(mtpool_alloc_with(rig.pool, MIB, REQUEST(.flags = MTPOOL_WHOLE_CHUNK)),
               MTPOOL_INVALID_ARGUMENT, "virtual=off");
    rig_close(&rig);
}

static void emptied_slabs_merge_too(void)
{
    struct rig rig = rig_open("reserve=8M,limit=8M");
    for (size_t size = 256; size <= 32 * KIB; size += size / 2)
        CHECK_GE(rig_exhaust(&rig, size, 0), 5 * MIB);
    rig_alloc(&rig, 8 * MIB);
    rig_close(&rig);
}

TAP_MAIN(ON_MEMORIES(neighbours_merge_from_both_sides), ON_PLAIN(chunks_that_touch_stay_apart),
         ON_PLAIN(a_block_never_grows_into_a_chunk_that_touches_its_own),
         ON_PLAIN(a_whole_chunk_is_reused_only_at_its_own_size),
         ON_PLAIN(one_free_chunk_can_be_trimmed), TAP_VARIANT(one_free_chunk_can_be_trimmed, "gpu"),
         ON_VIRTUAL(whole_chunks_need_plain_memory),
         ON_MEMORIES(placement_follows_a_brute_force_model),
         ON_PLAIN(the_best_hole_may_be_in_any_chunk), ON_MEMORIES(emptied_slabs_merge_too))
