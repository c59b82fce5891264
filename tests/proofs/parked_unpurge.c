/* An allocation from a slab with purged pages is stopped at each of its race points in turn.
 * Meanwhile another thread uses up the room under the limit, and so purges that slab again. */
#include "rival.h"
#include "support/rig.h"
#include "support/threads.h"

#include <unistd.h>

#define SMALL_BLOCK (24 * KIB)
#define FILLER (40 * KIB)
#define LIMIT (4 * MIB)

struct scene {
    struct rig rig;
    uint64_t skip;
    void *keeper; /* keeps the slab alive */
    void *half_pages[512];
    void *taken;
    void *fillers[LIMIT / FILLER + 1];
};

static void open_scene(struct scene *scene, uint64_t skip)
{
    *scene = (struct scene){.rig = rig_open("limit=4M,cache=0,decay=never,huge_pages=off"),
                            .skip = skip};
    scene->keeper = rig_alloc(&scene->rig, SMALL_BLOCK);
    /* A request tries purging only if the slabs have idle bytes that are not purged yet. */
    for (size_t i = 0; i < COUNT_OF(scene->half_pages); i++)
        scene->half_pages[i] = rig_alloc(&scene->rig, 2 * KIB);
    for (size_t i = 0; i < COUNT_OF(scene->half_pages); i++) {
        if ((uintptr_t)scene->half_pages[i] % (4 * KIB)) {
            CHECK_OK(mtpool_free(scene->rig.pool, scene->half_pages[i]));
            scene->half_pages[i] = NULL;
        }
    }
    CHECK_OK(mtpool_trim(scene->rig.pool, 0));
}

static void take_from_the_slab(void *context, size_t index)
{
    (void)index;
    struct scene *scene = context;
    race_points_stop_self_after(scene->skip);
    scene->taken = mtpool_alloc(scene->rig.pool, SMALL_BLOCK);
    race_points_stop_self_after(UINT64_MAX);
}

/* A request that runs out purges the slabs. */
static void purge_and_fill(void *context, size_t index)
{
    (void)index;
    struct scene *scene = context;
    for (size_t i = 0; i < COUNT_OF(scene->fillers); i++)
        if (!(scene->fillers[i] = mtpool_alloc(scene->rig.pool, FILLER)))
            break;
}

static void no_page_is_refunded_twice(void)
{
    if (getpagesize() != 4 * KIB)
        tap_skip("with larger pages, too few of the slab's pages are empty");
    race_points_stop_yielding();
    uint64_t skip = 0;
    for (bool stopped = true; stopped; skip++) {
        struct scene scene;
        open_scene(&scene, skip);
        stopped = run_beside_stopped_thread(take_from_the_slab, purge_and_fill, &scene, 200);
        CHECK_OK(mtpool_free(scene.rig.pool, scene.keeper));
        CHECK_OK(mtpool_free(scene.rig.pool, scene.taken));
        for (size_t i = 0; i < COUNT_OF(scene.half_pages); i++)
            CHECK_OK(mtpool_free(scene.rig.pool, scene.half_pages[i]));
        for (size_t i = 0; i < COUNT_OF(scene.fillers); i++)
            CHECK_OK(mtpool_free(scene.rig.pool, scene.fillers[i]));
        CHECK_OK(mtpool_trim(scene.rig.pool, 0));
        CHECK_EQ(STATS_AT_REST(scene.rig.pool).reserved, 0);
        rig_close(&scene.rig);
    }
    CHECK_GE(skip, 2);
}

TAP_MAIN(TAP_VARIANT(no_page_is_refunded_twice, "host"))
