/* The empty pages of partly used slabs go back to the kernel, and then count for nothing. */
#include "support/process.h"
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define PAGE ((size_t)4096)

static struct rig rig;
static void *blocks[65536];

static void open_host(const char *options)
{
    if ((size_t)getpagesize() != PAGE)
        tap_skip("with larger pages, each would have a live block");
    rig = rig_open(options);
}

static void fill(size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        blocks[i] = rig_alloc(&rig, size);
}

static void thin_out(size_t count, size_t kept_in)
{
    for (size_t i = 0; i < count; i++)
        if (i % kept_in)
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
}

struct live_block {
    char *start;
    size_t size;
};

static void check_is_in_no_live_block(void *live, void *base, size_t size, int is_backed)
{
    const struct live_block *block = live;
    CHECK(is_backed || (char *)base >= block->start + block->size ||
          (char *)base + size <= block->start);
}

static void in_every_class_a_trim_leaves_only_the_pages_of_live_blocks(void)
{
    for (size_t size = 2 * KIB; size <= 32 * KIB; size += 2 * KIB) {
        open_host("decay=never,huge_pages=off");
        struct live_block live = {0};
        CHECK_OK(mtpool_on_backing(rig.pool, check_is_in_no_live_block, &live));
        fill(16, size);
        live.start = memset(blocks[0], 1, live.size = mtpool_usable_size(rig.pool, blocks[0]));
        thin_out(16, 16);
        CHECK_OK(mtpool_trim(rig.pool, 0));
        CHECK_LE(STATS_AT_REST(rig.pool).reserved, live.size + 4 * PAGE);
        CHECK(live.start[0] == 1 && live.start[live.size - 1] == 1);
        live = (struct live_block){0};
        CHECK_OK(mtpool_free(rig.pool, blocks[0]));
        CHECK_OK(mtpool_trim(rig.pool, 0));
        CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 0);
        rig_close(&rig);
    }
}

static void a_request_purges_for_the_part_that_it_lacks(void)
{
    open_host("limit=16M,decay=never,huge_pages=off");
    rig_alloc(&rig, 8 * MIB);
    fill(1024, PAGE);
    thin_out(1024, 8);
    rig_alloc(&rig, 5 * MIB);
    rig_close(&rig);
}

static void a_slab_that_has_no_room_hides_no_other(void)
{
    open_host("limit=16M,decay=never,huge_pages=off,cache=0");
    fill(COUNT_OF(blocks), 64);
    /* The first half keeps a block in each page, and the second one in each slab. */
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if ((uintptr_t)blocks[i] % (i < COUNT_OF(blocks) / 2 ? KIB : 32 * KIB))
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    while (mtpool_alloc(rig.pool, 64 * KIB))
        continue;
    fill(COUNT_OF(blocks) / 4, 64);
    CHECK_LE(STATS_AT_REST(rig.pool).peak_reserved, 16 * MIB);
    rig_close(&rig);
}

static void one_allocation_restores_the_soft_limit(void)
{
    open_host("decay=never,soft_limit=256M,virtual=off,growth=0");
    fill(50, 4 * MIB);
    thin_out(50, 50);
    rig_alloc(&rig, 240 * MIB);
    CHECK_LE(STATS_AT_REST(rig.pool).reserved, 256 * MIB);
    rig_close(&rig);
}

static atomic_bool is_armed, is_stalled;

static void stall_once(void *context, void *base, size_t size, int is_backed)
{
    (void)context, (void)base, (void)size, (void)is_backed;
    if (!atomic_exchange(&is_armed, false))
        return;
    for (is_stalled = true; is_stalled;)
        sleep_ms(1);
}

static void free_last_block(void *context, size_t index)
{
    (void)context, (void)index;
    CHECK_OK(mtpool_free(rig.pool, blocks[0]));
}

static void check_all_can_go_back(void *unused)
{
    (void)unused;
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_alloc(&rig, MIB);
}

static void a_fork_while_a_purged_slab_ends_keeps_the_count(void)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers do not follow these forks");
    open_host("decay=never,huge_pages=off,cache=0");
    CHECK_OK(mtpool_on_backing(rig.pool, stall_once, NULL));
    fill(8, PAGE);
    thin_out(8, 8);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    is_armed = true;
    struct sleeper *freer = sleeper_start(free_last_block, NULL);
    CHECK_EVENTUALLY(is_stalled);
    run_in_child(check_all_can_go_back, NULL);
    is_stalled = false;
    sleeper_join(freer);
    rig_close(&rig);
}

#define ON_HOST(test) TAP_VARIANT(test, "host")

TAP_MAIN(ON_HOST(in_every_class_a_trim_leaves_only_the_pages_of_live_blocks),
         ON_HOST(a_request_purges_for_the_part_that_it_lacks),
         ON_HOST(a_slab_that_has_no_room_hides_no_other),
         ON_HOST(one_allocation_restores_the_soft_limit),
         ON_HOST(a_fork_while_a_purged_slab_ends_keeps_the_count))
