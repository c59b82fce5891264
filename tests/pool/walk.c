/* The walk over chunks and blocks, and the news of memory that comes and goes. */
#include "support/random.h"
#include "support/rig.h"

enum {
    BLOCKS = 300
};

struct survey {
    mtpool *pool;
    uintptr_t end;
    size_t bytes[MTPOOL_EXTENT_FREE + 1];
    size_t blocks;
};

static void note_extent(void *context, const mtpool_extent *extent)
{
    struct survey *survey = context;
    CHECK_EQ(extent->struct_size, sizeof *extent);
    CHECK_GE((uintptr_t)extent->base, survey->end);
    survey->end = (uintptr_t)extent->base + extent->size;
    CHECK_GE(extent->base, extent->chunk_base);
    CHECK_LE(survey->end, (uintptr_t)extent->chunk_base + extent->chunk_size);
    survey->bytes[extent->state] += extent->size;
    if (extent->state == MTPOOL_EXTENT_ALLOCATED) {
        CHECK_EQ(mtpool_usable_size(survey->pool, extent->base), extent->size);
        survey->blocks++;
    }
}

static void count_backing(void *bytes, void *base, size_t size, int is_backed)
{
    CHECK(base);
    *(size_t *)bytes += is_backed ? size : -size;
}

static void the_walk_and_the_news_agree_with_the_figures(void)
{
    struct rig rig = rig_open("decay=never");
    size_t backed = 0;
    CHECK_OK(mtpool_on_backing(rig.pool, count_backing, &backed));
    void *blocks[BLOCKS] = {0};
    uint64_t random = random_seed(0);
    for (size_t round = 0; round < 10; round++) {
        for (size_t i = 0; i < BLOCKS; i++) {
            if (!blocks[i] || random_below(&random, 2)) {
                CHECK_OK(mtpool_free(rig.pool, blocks[i]));
                blocks[i] = rig_alloc(&rig, random_size(&random, 1, 4 * MIB));
            }
        }
        if (round % 3 == 0)
            CHECK_OK(mtpool_trim(rig.pool, 0));
        struct survey survey = {.pool = rig.pool};
        CHECK_OK(mtpool_walk(rig.pool, note_extent, &survey));
        mtpool_stats stats = STATS_AT_REST(rig.pool);
        CHECK_EQ(survey.blocks, BLOCKS);
        CHECK_EQ(survey.bytes[MTPOOL_EXTENT_ALLOCATED], stats.allocated);
        CHECK_EQ(survey.bytes[MTPOOL_EXTENT_FREE], stats.free);
        CHECK_EQ(survey.bytes[MTPOOL_EXTENT_CACHED] + survey.bytes[MTPOOL_EXTENT_PENDING],
                 stats.cached + stats.pending);
        CHECK_EQ(backed, stats.reserved);
    }
    rig_close(&rig);
    CHECK_EQ(backed, 0);
}

static void bad_arguments(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_FAILS(mtpool_walk(rig.pool, NULL, NULL), MTPOOL_INVALID_ARGUMENT, "visit");
    CHECK_FAILS(mtpool_on_backing(rig.pool, NULL, NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_OK(mtpool_on_backing(rig.pool, count_backing, NULL));
    CHECK_FAILS(mtpool_on_backing(rig.pool, count_backing, NULL), MTPOOL_INVALID_ARGUMENT,
                "already");
    rig_close(&rig);
}

TAP_MAIN(ON_MEMORIES(the_walk_and_the_news_agree_with_the_figures), ON_PLAIN(bad_arguments))
