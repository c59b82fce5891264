/* Padding, preferred addresses and resizing in place. */
#include "support/live_set.h"
#include "support/rig.h"

static size_t padded(size_t size, size_t padding)
{
    return (size + padding - 1) / padding * padding + padding;
}

static void padding_rounds_up_and_adds_one_more(void)
{
    struct rig rig = rig_open("padding=32");
    for (size_t size = 1; size < 4 * MIB; size += size / 16 + 1) {
        void *usual = rig_alloc(&rig, size);
        void *own = MUST(mtpool_alloc_with(rig.pool, size, REQUEST(.padding = 1000)));
        CHECK_GE(mtpool_usable_size(rig.pool, usual), padded(size, 32));
        CHECK_GE(mtpool_usable_size(rig.pool, own), padded(size, 1000));
        CHECK_OK(mtpool_free(rig.pool, usual));
        CHECK_OK(mtpool_free(rig.pool, own));
    }
    for (SMALL_AND_LARGE(size)) {
        rig_warm(&rig, size);
        CHECK_GE(mtpool_usable_size(rig.pool, rig_alloc(&rig, size)), size + 32);
    }
    void *exact = MUST(mtpool_alloc_with(rig.pool, 9 * MIB + 1, REQUEST(.padding = MIB)));
    CHECK_EQ(mtpool_usable_size(rig.pool, exact), 11 * MIB);
    rig_close(&rig);
}

static void *alloc_at(const struct rig *rig, size_t size, void *preferred)
{
    return MUST(mtpool_alloc_with(rig->pool, size, REQUEST(.preferred = preferred)));
}

/* By then the blocks are spread over bins, the depot, slabs and merged holes. */
static void check_all_come_back(const char *options, size_t size)
{
    struct rig rig = rig_open(options);
    void *blocks[200];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(&rig, size);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (i % 8)
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    for (size_t step = 0, i = 0; step < COUNT_OF(blocks); step++, i = (i + 77) % COUNT_OF(blocks))
        if (i % 8)
            CHECK_EQ(alloc_at(&rig, size, blocks[i]), blocks[i]);
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, COUNT_OF(blocks) * size);
    rig_close(&rig);
}

static void a_preferred_large_block_comes_back(void)
{
    check_all_come_back("cache=0", LARGE);
    check_all_come_back(NULL, LARGE);
}

static void a_preferred_small_block_comes_back(void)
{
    check_all_come_back("cache=0", SMALL);
    check_all_come_back(NULL, SMALL);
}

static void a_preference_that_cannot_be_met_is_ignored(void)
{
    struct rig rig = rig_open(NULL);
    static struct live_set live = LIVE_SET_INIT; /* never emptied, yet no leak */
    for (SMALL_AND_LARGE(size)) {
        char *freed = rig_alloc(&rig, size);
        char *taken = rig_alloc(&rig, size);
        live_set_add(&live, taken, size);
        CHECK_OK(mtpool_free(rig.pool, freed));
        live_set_add(&live, alloc_at(&rig, 2 * size, freed), 2 * size);
        void *const hints[] = {taken, taken + 256, freed + 1, &rig, (void *)UINTPTR_MAX};
        for (size_t i = 0; i < COUNT_OF(hints); i++) {
            void *block = alloc_at(&rig, size, hints[i]);
            CHECK_EQ((uintptr_t)block % 16, 0);
            live_set_add(&live, block, size);
        }
        CHECK_OK(mtpool_free(rig.pool, taken));
        live_set_remove(&live, taken);
        void *aligned = MUST(
            mtpool_alloc_with(rig.pool, size, REQUEST(.preferred = taken, .alignment = 8 * MIB)));
        CHECK_EQ((uintptr_t)aligned % (8 * MIB), 0);
    }
    rig_close(&rig);
}

static void a_block_grows_into_the_hole_after_it(void)
{
    struct rig rig = rig_open("reserve=16M,limit=16M,cache=0");
    char *block = rig_alloc(&rig, MIB);
    void *neighbour = rig_alloc(&rig, 3 * MIB);
    rig_alloc(&rig, 12 * MIB);
    CHECK_NE(mtpool_resize(rig.pool, block, 2 * MIB), MTPOOL_OK);
    CHECK_EQ(mtpool_usable_size(rig.pool, block), MIB);
    CHECK_OK(mtpool_free(rig.pool, neighbour));
    CHECK_OK(mtpool_resize(rig.pool, block, 2 * MIB));
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 14 * MIB);
    CHECK_NE(mtpool_resize(rig.pool, block, 4 * MIB + 1), MTPOOL_OK);
    CHECK_OK(mtpool_resize(rig.pool, block, 4 * MIB));
    CHECK_EQ(STATS_AT_REST(rig.pool).free, 0);

    mtpool_block_info info;
    CHECK_OK(mtpool_query(rig.pool, block + 4 * MIB - 1, &info, sizeof info));
    CHECK(info.base == block);
    CHECK_STATUS(mtpool_free(rig.pool, neighbour), MTPOOL_BAD_POINTER);
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_EQ(STATS_AT_REST(rig.pool).largest_free, 4 * MIB);
    rig_close(&rig);
}

static void growing_commits_pages_within_the_limit(void)
{
    struct rig rig = rig_open("limit=32M");
    void *block = rig_alloc(&rig, LARGE);
    CHECK_OK(mtpool_resize(rig.pool, block, 20 * MIB));
    CHECK_GE(fake_device_bytes(rig.device), 20 * MIB);
    CHECK_NE(mtpool_resize(rig.pool, block, 33 * MIB), MTPOOL_OK);
    CHECK_EQ(mtpool_usable_size(rig.pool, block), 20 * MIB);
    rig_close(&rig);
}

static void shrinking_always_succeeds(void)
{
    struct rig rig = rig_open("padding=32,direct_above=16M");
    rig_warm(&rig, 4 * LARGE);
    for (size_t size = SMALL; size <= 64 * MIB; size *= 4) {
        void *block = rig_alloc(&rig, size);
        for (size_t smaller = size; smaller; smaller /= 8) {
            CHECK_OK(mtpool_resize(rig.pool, block, smaller));
            CHECK_GE(mtpool_usable_size(rig.pool, block), padded(smaller, 32));
            CHECK_EQ(STATS_AT_REST(rig.pool).allocated, mtpool_usable_size(rig.pool, block));
        }
        CHECK_OK(mtpool_resize(rig.pool, block, 0));
        CHECK_OK(mtpool_free(rig.pool, block));
        CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, size)));
    }
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

static void a_small_block_grows_only_within_its_room(void)
{
    struct rig rig = rig_open(NULL);
    void *block = rig_alloc(&rig, SMALL - 10);
    CHECK_OK(mtpool_resize(rig.pool, block, SMALL));
    CHECK_NE(mtpool_resize(rig.pool, block, SMALL + 1), MTPOOL_OK);
    CHECK_EQ(mtpool_usable_size(rig.pool, block), SMALL);
    rig_close(&rig);
}

TAP_MAIN(ON_MEMORIES(padding_rounds_up_and_adds_one_more),
         ON_MEMORIES(a_preferred_large_block_comes_back),
         ON_MEMORIES(a_preferred_small_block_comes_back),
         ON_MEMORIES(a_preference_that_cannot_be_met_is_ignored),
         ON_MEMORIES(a_block_grows_into_the_hole_after_it),
         ON_VIRTUAL(growing_commits_pages_within_the_limit), ON_MEMORIES(shrinking_always_succeeds),
         ON_MEMORIES(a_small_block_grows_only_within_its_room))
