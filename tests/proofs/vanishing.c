/* A thread is stopped at each of its race points in turn, and the process forks. In the child that
 * thread is gone, with whatever it held. */
#include "hooks.h"
#include "pool/pool.h"
#include "support/process.h"
#include "support/rig.h"
#include "support/threads.h"

#include <string.h>

#define BLOCK (16 * KIB)

static struct rig rig;

/* Magazines, slabs, the heap, growth, everyone's caches, a release and a change of the limit. */
static void do_everything(void *skip, size_t index)
{
    (void)index;
    void *blocks[24];
    race_points_stop_self_after(*(uint64_t *)skip);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = rig_alloc(&rig, i ? BLOCK : 2 * MIB);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    }
    CHECK_OK(mtpool_configure(rig.pool, "limit=2M"));
    CHECK_OK(mtpool_configure(rig.pool, "limit=8M"));
    race_points_stop_self_after(UINT64_MAX);
}

static void use_the_pool(void *own_cache)
{
    /* The fast paths of malloc trust their slot without asking whose cache is in it. */
    CHECK_NE(stats_of(rig.pool).limit, 0);
    CHECK(((struct mtp_cache *)own_cache)->caches == &rig.pool->caches);

    /* A wait for the vanished thread would repeat the search, or hang the trim. */
    rig_exhaust(&rig, BLOCK, 0);
    CHECK_LE(rig_step_runs(&rig, "other_pools"), 4);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_OK(mtpool_configure(rig.pool, "limit=16M"));
    rig_alloc(&rig, 4 * MIB);
}

static void nothing_waits_for_a_thread_that_is_gone(void)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers do not follow these forks");
    race_points_stop_yielding();
    uint64_t skip = 0;
    for (bool stopped = true; stopped; skip++) {
        rig.pool = MUST(mtpool_create("host", "limit=8M,decay=never,cache=128K"));
        CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, BLOCK)));
        struct sleeper *other = sleeper_start(do_everything, &skip);
        CHECK_EVENTUALLY(race_points_have_stopped_a_thread() || sleeper_is_asleep(other));
        stopped = race_points_have_stopped_a_thread();
        (strcmp(tap_variant(), "raw") == 0 ? run_in_raw_child : run_in_child)(
            use_the_pool, mtpool_private_recent[MTP_SLOT_POOL]);
        race_points_resume();
        sleeper_join(other);
        rig_close(&rig);
    }
    CHECK_GE(skip, 100);
}

static void just_trim(void *skip, size_t index)
{
    (void)index;
    race_points_stop_self_after(*(uint64_t *)skip);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    race_points_stop_self_after(UINT64_MAX);
}

static void take_the_free_half(void *unused)
{
    (void)unused;
    /* A trim has the free blocks of one slab in its hands at a time. */
    CHECK_GE(rig_exhaust(&rig, BLOCK, 0), 2 * MIB - 2 * BLOCK);
}

static void the_slabs_that_a_trim_had_in_hand_serve_the_child(void)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers do not follow these forks");
    race_points_stop_yielding();
    uint64_t skip = 0;
    for (bool stopped = true; stopped; skip++) {
        rig.pool = MUST(mtpool_create("host", "limit=4M,decay=never,cache=0"));
        void *blocks[4 * MIB / BLOCK];
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = rig_alloc(&rig, BLOCK);
        for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
        struct sleeper *other = sleeper_start(just_trim, &skip);
        CHECK_EVENTUALLY(race_points_have_stopped_a_thread() || sleeper_is_asleep(other));
        stopped = race_points_have_stopped_a_thread();
        run_in_child(take_the_free_half, NULL);
        race_points_resume();
        sleeper_join(other);
        rig_close(&rig);
    }
    CHECK_GE(skip, 50);
}

TAP_MAIN(TAP_CASE(the_slabs_that_a_trim_had_in_hand_serve_the_child),
         TAP_VARIANT(nothing_waits_for_a_thread_that_is_gone, "fork"),
         TAP_VARIANT(nothing_waits_for_a_thread_that_is_gone, "raw"))
