/* The free of a graph pool's last block is stopped at each of its race points in turn. Meanwhile
 * another thread destroys that graph pool, or starts to capture into the next one. */
#include "rival.h"
#include "support/rig.h"
#include "support/threads.h"

struct scene {
    struct rig rig;
    struct queue queue;
    mtpool_graph_pool *graph_pool;
    void *block;
    uint64_t skip;
};

static void *capture_one_block(struct scene *scene)
{
    scene->graph_pool = MUST(mtpool_graph_pool_create(scene->rig.pool));
    CHECK_OK(mtpool_capture_begin(scene->queue.stream, scene->graph_pool));
    void *block = MUST(mtpool_alloc_async(scene->queue.stream, LARGE));
    CHECK_OK(mtpool_capture_end(scene->queue.stream));
    return block;
}

static void free_block(void *context, size_t index)
{
    (void)index;
    struct scene *scene = context;
    race_points_stop_self_after(scene->skip);
    CHECK_OK(mtpool_free_idle(scene->rig.pool, scene->block));
    race_points_stop_self_after(UINT64_MAX);
}

static void destroy_graph_pool(void *context, size_t index)
{
    (void)index;
    struct scene *scene = context;
    CHECK_OK(mtpool_graph_pool_destroy(scene->graph_pool));
}

static void capture_a_temporary(void *context, size_t index)
{
    (void)index;
    struct scene *scene = context;
    scene->graph_pool = MUST(mtpool_graph_pool_create(scene->rig.pool));
    CHECK_OK(mtpool_capture_begin(scene->queue.stream, scene->graph_pool));
    CHECK_OK(mtpool_free(scene->rig.pool, MUST(mtpool_alloc_async(scene->queue.stream, LARGE))));
    CHECK_OK(mtpool_capture_end(scene->queue.stream));
}

static void open_scene(struct scene *scene, uint64_t skip)
{
    *scene = (struct scene){.rig = rig_open(NULL), .skip = skip};
    scene->queue = queue_open(&scene->rig);
    scene->block = capture_one_block(scene);
}

static void a_block_that_is_freed_during_the_destroy_goes_back(void)
{
    race_points_stop_yielding();
    uint64_t skip = 0;
    for (bool stopped = true; stopped; skip++) {
        struct scene scene;
        open_scene(&scene, skip);
        stopped = run_beside_stopped_thread(free_block, destroy_graph_pool, &scene, 20);
        CHECK_OK(mtpool_trim(scene.rig.pool, 0));
        CHECK_EQ(STATS_AT_REST(scene.rig.pool).reserved, 0);
        rig_close(&scene.rig);
    }
    CHECK_GE(skip, 2);
}

static void a_late_free_takes_nothing_from_the_next_graph_pool(void)
{
    race_points_stop_yielding();
    uint64_t skip = 0;
    for (bool stopped = true; stopped; skip++) {
        struct scene scene;
        open_scene(&scene, skip);
        destroy_graph_pool(&scene, 0);
        stopped = run_beside_stopped_thread(free_block, capture_a_temporary, &scene, 20);
        CHECK_OK(mtpool_trim(scene.rig.pool, 0));
        CHECK_GE(STATS_AT_REST(scene.rig.pool).reserved, LARGE);
        rig_close(&scene.rig);
    }
    CHECK_GE(skip, 2);
}

TAP_MAIN(ON_GPUS(a_block_that_is_freed_during_the_destroy_goes_back),
         ON_GPUS(a_late_free_takes_nothing_from_the_next_graph_pool))
