#include "support/random.h"
#include "support/rig.h"

#include <mtpool/resource.h>

#include <stdlib.h>

struct extent {
    char *start;
    size_t size;
};

static int by_start(const void *left, const void *right)
{
    const char *a = ((const struct extent *)left)->start;
    const char *b = ((const struct extent *)right)->start;
    return (a > b) - (a < b);
}

/* The fake devices' memory faults if the region touches it. */
static void blocks_are_aligned_apart_and_freed_together(void)
{
    static struct extent blocks[2000];
    struct rig rig = rig_open(NULL);
    mtpool_region *region = MUST(mtpool_region_create(rig.pool));
    uint64_t random = random_seed(0);
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            size_t size = random_size(&random, 1, i % 50 ? 4 * KIB : MIB) - 1;
            size_t alignment = ((size_t)1 << random_next(&random) % (i % 40 ? 10 : 19)) / 2;
            char *start = MUST(mtpool_region_alloc(region, size, alignment));
            CHECK_EQ((uintptr_t)start % (alignment > 16 ? alignment : 16), 0);
            mtpool_block_info piece;
            CHECK_OK(mtpool_query(rig.pool, start, &piece, sizeof piece));
            CHECK_LE(start + size, (char *)piece.base + piece.size);
            blocks[i] = (struct extent){start, size + !size};
        }
        qsort(blocks, COUNT_OF(blocks), sizeof *blocks, by_start);
        for (size_t i = 1; i < COUNT_OF(blocks); i++)
            CHECK_LE(blocks[i - 1].start + blocks[i - 1].size, blocks[i].start);
        CHECK_OK(round < 2 ? mtpool_region_reset(region) : mtpool_region_destroy(region));
        CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 0);
    }
    rig_close(&rig);
}

static void the_pools_alignment_and_padding_hold(void)
{
    mtpool *pool = MUST(mtpool_create("host", "alignment=256,padding=512"));
    mtpool_region *region = MUST(mtpool_region_create(pool));
    char *first = MUST(mtpool_region_alloc(region, 1, 8));
    CHECK_EQ((uintptr_t)first % 256, 0);
    CHECK_EQ(MUST(mtpool_region_alloc(region, 1, 0)), first + 1024);
    CHECK_OK(mtpool_destroy(pool));
}

static void it_uses_a_pool_up_and_recovers(void)
{
    mtpool *pool = MUST(mtpool_create("host", "limit=1M"));
    mtpool_region *region = MUST(mtpool_region_create(pool));
    size_t bytes = 0;
    for (; mtpool_region_alloc(region, KIB, 0); bytes += KIB)
        CHECK_EQ(mtpool_last_status(), MTPOOL_OK);
    CHECK_EQ(mtpool_last_status(), MTPOOL_LIMIT_EXCEEDED);
    CHECK_GE(bytes, 900 * KIB);
    CHECK_OK(mtpool_region_reset(region));
    MUST(mtpool_region_alloc(region, 512 * KIB, 0));
    CHECK_OK(mtpool_destroy(pool));
}

static void bad_requests_are_refused(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    mtpool_region *region = MUST(mtpool_region_create(pool));
    MUST(mtpool_region_alloc(region, 1, 0));
    CHECK_NULL(mtpool_region_create(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_region_alloc(NULL, 1, 0), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_region_alloc(region, 1, 24), MTPOOL_INVALID_ARGUMENT, "power of two");
    CHECK_NULL(mtpool_region_alloc(region, 1, (size_t)1 << 63), MTPOOL_INVALID_ARGUMENT,
               "alignment");
    CHECK_NULL(mtpool_region_alloc(region, SIZE_MAX, 16), MTPOOL_LIMIT_EXCEEDED, "max_alloc");
    CHECK_FAILS(mtpool_region_reset(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_OK(mtpool_destroy(pool));
}

TAP_MAIN(ON_MEMORIES(blocks_are_aligned_apart_and_freed_together),
         TAP_CASE(the_pools_alignment_and_padding_hold), TAP_CASE(it_uses_a_pool_up_and_recovers),
         TAP_CASE(bad_requests_are_refused))
