/* Blocks of every size and alignment. */
#include "support/live_set.h"
#include "support/rig.h"

#include <string.h>

static void size_zero_gives_distinct_smallest_blocks(void)
{
    struct rig rig = rig_open(NULL);
    void *first = rig_alloc(&rig, 0);
    CHECK(rig_alloc(&rig, 0) != first);
    CHECK_EQ(mtpool_usable_size(rig.pool, first), mtpool_usable_size(rig.pool, rig_alloc(&rig, 1)));
    CHECK_OK(mtpool_free(rig.pool, first));
    rig_close(&rig);
}

static void blocks_are_aligned_disjoint_and_tight(void)
{
    struct rig rig = rig_open(NULL);
    size_t alignment = rig.device ? FAKE_ALIGNMENT : 16;
    struct live_set live = LIVE_SET_INIT;
    void *blocks[1024];
    size_t count = 0;
    for (size_t size = 1; size < 40 * MIB; size += size / 24 + 1) {
        void *block = blocks[count++] = rig_alloc(&rig, size);
        size_t usable = mtpool_usable_size(rig.pool, block);
        CHECK_EQ((uintptr_t)block % alignment, 0);
        CHECK_EQ(usable % alignment, 0);
        CHECK_LE(usable, size + size / 4 + alignment);
        live_set_add(&live, block, usable);
    }
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, live.bytes);
    while (count--) {
        live_set_remove(&live, blocks[count]);
        CHECK_OK(mtpool_free(rig.pool, blocks[count]));
        CHECK_EQ(STATS_AT_REST(rig.pool).allocated, live.bytes);
    }
    rig_close(&rig);
}

static void host_blocks_keep_their_bytes(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    unsigned char *blocks[64];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = MUST(mtpool_alloc(pool, i * i * i));
        memset(blocks[i], (int)i, mtpool_usable_size(pool, blocks[i]));
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(mtpool_free(pool, blocks[i]));
    CHECK_OK(mtpool_trim(pool, 0));
    for (size_t i = 1; i < COUNT_OF(blocks); i += 2)
        for (size_t byte = mtpool_usable_size(pool, blocks[i]); byte--;)
            CHECK_EQ(blocks[i][byte], i);
    CHECK_OK(mtpool_destroy(pool));
}

static void every_free_works_without_streams(void)
{
    static mtpool_status (*const frees[])(mtpool *, void *) = {mtpool_free, mtpool_free_deferred,
                                                               mtpool_free_idle};
    struct rig rig = rig_open("limit=8M");
    for (size_t i = 0; i < COUNT_OF(frees); i++) {
        CHECK_OK(frees[i](rig.pool, NULL));
        for (SMALL_AND_LARGE(size))
            for (int round = 0; round < 100; round++)
                CHECK_OK(frees[i](rig.pool, rig_alloc(&rig, size)));
        CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 0);
    }
    CHECK_EQ(stats_of(rig.pool).bad_frees, 0);
    rig_close(&rig);
}

static void a_request_sets_its_own_alignment(void)
{
    static const size_t sizes[] = {0, 100, 3000, 4 * KIB, 32 * KIB, 32 * KIB + 1, 3 * MIB};
    struct rig rig = rig_open(NULL);
    struct live_set live = LIVE_SET_INIT;
    for (size_t alignment = 1; alignment <= 16 * MIB; alignment *= 2) {
        void *blocks[3 * COUNT_OF(sizes)];
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            size_t size = sizes[i % COUNT_OF(sizes)];
            blocks[i] = MUST(mtpool_alloc_with(rig.pool, size, REQUEST(.alignment = alignment)));
            CHECK_EQ((uintptr_t)blocks[i] % alignment, 0);
            CHECK_EQ((uintptr_t)blocks[i] % (rig.device ? FAKE_ALIGNMENT : 16), 0);
            CHECK_GE(mtpool_usable_size(rig.pool, blocks[i]), size);
            live_set_add(&live, blocks[i], mtpool_usable_size(rig.pool, blocks[i]));
        }
        CHECK_EQ(STATS_AT_REST(rig.pool).allocated, live.bytes);
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            live_set_remove(&live, blocks[i]);
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
        }
    }
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

static void the_alignment_option_covers_addresses_and_sizes(void)
{
    static const struct {
        const char *option;
        size_t bytes;
    } alignments[] = {{"alignment=512", 512},
                      {"alignment=4K", 4 * KIB},
                      {"alignment=64K", 64 * KIB},
                      {"alignment=4M", 4 * MIB}};
    for (size_t i = 0; i < COUNT_OF(alignments); i++) {
        struct rig rig = rig_open(alignments[i].option);
        for (size_t size = 1; size < 8 * MIB; size += size / 2 + 1) {
            void *block = rig_alloc(&rig, size);
            CHECK_EQ((uintptr_t)block % alignments[i].bytes, 0);
            CHECK_EQ(mtpool_usable_size(rig.pool, block) % alignments[i].bytes, 0);
        }
        rig_close(&rig);
    }
}

static void a_block_may_exceed_four_gigabytes(void)
{
    struct rig rig = rig_open(NULL);
    char *block = rig_alloc(&rig, 100 * GIB + 1);
    mtpool_block_info info;
    CHECK_OK(mtpool_query(rig.pool, block + 100 * GIB, &info, sizeof info));
    CHECK(info.base == block);
    CHECK_OK(mtpool_free(rig.pool, block));
    rig_close(&rig);
}

/* The pool is full but for more misaligned holes than a search tries, and one that is aligned. A
 * few of the misaligned ones have its size, and are filed after it. */
static void check_finds_the_aligned_hole(size_t size, size_t misfit_size, size_t hole_size)
{
    enum {
        HOLES = 1500,
        OF_ITS_SIZE = 100
    };
    const size_t stride = 128 * KIB;
    const mtpool_request *aligned = REQUEST(.alignment = stride, .flags = MTPOOL_NO_GROW);
    struct rig rig = rig_open("cache=0,reserve=200M");
    char *holes[HOLES];
    holes[0] = (char *)MUST(mtpool_alloc_with(rig.pool, stride, aligned)) + stride;
    CHECK_EQ(mtpool_alloc_with(rig.pool, hole_size, REQUEST(.preferred = holes[0])), holes[0]);
    MUST(mtpool_alloc_with(rig.pool, stride - hole_size,
                           REQUEST(.preferred = holes[0] + hole_size)));
    for (size_t i = 1; i < HOLES; i++) {
        size_t own_size = i <= OF_ITS_SIZE ? hole_size : misfit_size;
        char *start = holes[0] + i * stride;
        MUST(mtpool_alloc_with(rig.pool, stride - own_size, REQUEST(.preferred = start)));
        holes[i] = start + stride - own_size;
        CHECK_EQ(mtpool_alloc_with(rig.pool, own_size, REQUEST(.preferred = holes[i])), holes[i]);
    }
    while (mtpool_alloc_with(rig.pool, size, REQUEST(.flags = MTPOOL_NO_GROW)))
        continue;
    for (size_t i = 0; i < HOLES; i++)
        CHECK_OK(mtpool_free(rig.pool, holes[i]));
    CHECK_EQ(mtpool_alloc_with(rig.pool, size, aligned), holes[0]);
    CHECK(!mtpool_alloc_with(rig.pool, size, aligned));
    rig_close(&rig);
}

/* Equal holes under 64 KiB are in lists, and larger ones in trees. */
static void a_full_pool_finds_an_aligned_hole_among_its_smallest_or_largest(void)
{
    check_finds_the_aligned_hole(36 * KIB, 44 * KIB, 40 * KIB);
    check_finds_the_aligned_hole(36 * KIB, 40 * KIB, 44 * KIB);
    check_finds_the_aligned_hole(72 * KIB, 88 * KIB, 80 * KIB);
    check_finds_the_aligned_hole(72 * KIB, 80 * KIB, 88 * KIB);
}

TAP_MAIN(ON_PLAIN(a_full_pool_finds_an_aligned_hole_among_its_smallest_or_largest),
         ON_MEMORIES(size_zero_gives_distinct_smallest_blocks),
         ON_MEMORIES(blocks_are_aligned_disjoint_and_tight), TAP_CASE(host_blocks_keep_their_bytes),
         ON_MEMORIES(every_free_works_without_streams),
         ON_MEMORIES(a_request_sets_its_own_alignment),
         ON_MEMORIES(the_alignment_option_covers_addresses_and_sizes),
         ON_FAKES(a_block_may_exceed_four_gigabytes))
