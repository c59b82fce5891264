/* A bad free changes nothing. */
#include "support/rig.h"
#include "support/threads.h"

static void check_refused(mtpool *pool, void *pointer)
{
    mtpool_stats before = STATS_AT_REST(pool);
    size_t run = 0;
    CHECK_FAILS(mtpool_free(pool, pointer), MTPOOL_BAD_POINTER, "");
    CHECK_FAILS(mtpool_free_idle(pool, pointer), MTPOOL_BAD_POINTER, "");
    CHECK_FAILS(mtpool_free_deferred(pool, pointer), MTPOOL_BAD_POINTER, "");
    CHECK_EQ(stats_of(pool).bad_frees, before.bad_frees + 3);
    CHECK_FAILS(mtpool_resize(pool, pointer, 1), MTPOOL_BAD_POINTER, "");
    CHECK_FAILS(mtpool_adjacent_free(pool, pointer, &run, &run), MTPOOL_BAD_POINTER, "");
    CHECK_EQ(mtpool_usable_size(pool, pointer), 0);
    mtpool_stats after = STATS_AT_REST(pool);
    CHECK_EQ(after.allocated, before.allocated);
    CHECK_EQ(after.reserved, before.reserved);
    CHECK_EQ(after.cached + after.free, before.cached + before.free);
}

static void foreign_pointers(void)
{
    struct rig rig = rig_open(NULL);
    struct rig other = rig_open(NULL);
    check_refused(rig.pool, &rig);
    for (SMALL_AND_LARGE(size)) {
        char *own = rig_alloc(&rig, size);
        void *theirs = rig_alloc(&other, size);
        check_refused(rig.pool, theirs);
        CHECK_OK(mtpool_free(other.pool, theirs));
        /* A table indexed by too few bits would take these for the block. */
        for (unsigned bit = 40; bit < 64; bit++)
            check_refused(rig.pool, (void *)((uintptr_t)own ^ (uintptr_t)1 << bit));
    }
    check_refused(rig.pool, (void *)1);
    check_refused(rig.pool, (void *)UINTPTR_MAX);
    rig_close(&other);
    rig_close(&rig);
}

static void interior_pointers(void)
{
    struct rig rig = rig_open(NULL);
    for (size_t size = 48; size <= 8 * MIB; size *= 3) {
        char *block = rig_alloc(&rig, size);
        for (size_t offset = 1; offset < size; offset *= 2)
            check_refused(rig.pool, block + offset);
        check_refused(rig.pool, block + mtpool_usable_size(rig.pool, block) - 1);
        CHECK_OK(mtpool_free(rig.pool, block));
    }
    rig_close(&rig);
}

static void blocks_never_handed_out(void)
{
    struct rig rig = rig_open(NULL);
    char *block = rig_alloc(&rig, 3 * KIB);
    mtpool_block_info info;
    CHECK_OK(mtpool_query(rig.pool, block, &info, sizeof info));
    for (size_t offset = 0; offset < info.chunk_size && offset < MIB; offset += FAKE_ALIGNMENT)
        if ((char *)info.chunk_base + offset != block)
            check_refused(rig.pool, (char *)info.chunk_base + offset);
    rig_close(&rig);
}

static void a_second_free_wherever_the_block_has_gone(void)
{
    static const char *const options[] = {NULL, "cache=0"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct rig rig = rig_open(options[i]);
        for (SMALL_AND_LARGE(size)) {
            void *blocks[300];
            for (size_t j = 0; j < COUNT_OF(blocks); j++)
                blocks[j] = rig_alloc(&rig, size);
            for (size_t j = 0; j < COUNT_OF(blocks); j++)
                CHECK_OK(mtpool_free(rig.pool, blocks[j]));
            for (size_t j = 0; j < COUNT_OF(blocks); j++)
                check_refused(rig.pool, blocks[j]);
            CHECK_OK(mtpool_trim(rig.pool, 0));
            for (size_t j = 0; j < COUNT_OF(blocks); j++)
                check_refused(rig.pool, blocks[j]);
        }
        rig_close(&rig);
    }
}

struct freed {
    mtpool *pool;
    void *block;
};

static void free_again(void *context, size_t index)
{
    (void)index;
    const struct freed *freed = context;
    check_refused(freed->pool, freed->block);
}

static void a_second_free_from_another_thread(void)
{
    struct rig rig = rig_open(NULL);
    for (SMALL_AND_LARGE(size)) {
        rig_warm(&rig, size);
        struct freed freed = {rig.pool, rig_alloc(&rig, size)};
        CHECK_OK(mtpool_free(rig.pool, freed.block));
        run_threads(1, free_again, &freed);
        void *first = rig_alloc(&rig, size);
        CHECK(rig_alloc(&rig, size) != first);
    }
    rig_close(&rig);
}

static void good_frees_work_with_checks_off(void)
{
    struct rig rig = rig_open("check=off");
    for (SMALL_AND_LARGE(size)) {
        rig_warm(&rig, size);
        void *block = rig_alloc(&rig, size);
        CHECK_EQ(STATS_AT_REST(rig.pool).allocated, size);
        CHECK_OK(mtpool_free(rig.pool, block));
    }
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

TAP_MAIN(ON_MEMORIES(foreign_pointers), ON_MEMORIES(interior_pointers),
         ON_MEMORIES(blocks_never_handed_out),
         ON_MEMORIES(a_second_free_wherever_the_block_has_gone),
         ON_MEMORIES(a_second_free_from_another_thread),
         ON_MEMORIES(good_frees_work_with_checks_off))
