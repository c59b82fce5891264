/* Memory that waits for the device stays bounded, by whichever way it got there. The device keeps
 * up, and one block is live at a time. */
#include "support/rig.h"

#define SIZE (16 * MIB)

static void check_bounded(void (*use_and_free)(const struct queue *queue))
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    for (int round = 0; round < 200; round++) {
        use_and_free(&queue);
        fake_stream_finish(queue.native);
    }
    CHECK_LE(STATS_AT_REST(rig.pool).peak_reserved, 64 * MIB + 4 * SIZE);
    CHECK_LE(stats_of(rig.pool).synchronizations, 200 / 2);
    rig_close(&rig);
}

static void record_and_defer(const struct queue *queue)
{
    void *block = rig_alloc(queue->rig, SIZE);
    CHECK_OK(mtpool_record_use(queue->stream, block));
    fake_stream_launch(queue->native, block, SIZE);
    CHECK_OK(mtpool_free_deferred(queue->rig->pool, block));
}

static void shrink_and_free(const struct queue *queue)
{
    void *block = queue_alloc(queue, SIZE);
    CHECK_OK(mtpool_resize(queue->rig->pool, block, 2 * MIB));
    CHECK_OK(mtpool_free(queue->rig->pool, block));
}

static void capture_and_destroy(const struct queue *queue)
{
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(queue->rig->pool));
    CHECK_OK(mtpool_capture_begin(queue->stream, graph_pool));
    CHECK_OK(mtpool_free_async(queue->stream, MUST(mtpool_alloc_async(queue->stream, SIZE))));
    CHECK_OK(mtpool_capture_end(queue->stream));
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
}

static void free_on_a_stream(const struct queue *queue)
{
    void *block = rig_alloc(queue->rig, SIZE);
    fake_stream_launch(queue->native, block, SIZE);
    CHECK_OK(mtpool_free_async(queue->stream, block));
}

static void deferred_blocks_with_recorded_uses(void)
{
    check_bounded(record_and_defer);
}

static void many_blocks_that_add_up_to_little(void)
{
    struct rig rig = rig_open(NULL);
    for (int round = 0; round < 1000; round++)
        CHECK_OK(mtpool_free_deferred(rig.pool, rig_alloc(&rig, 128 * KIB)));
    CHECK_LE(STATS_AT_REST(rig.pool).peak_reserved, 16 * MIB);
    rig_close(&rig);
}

static void the_tails_of_shrunk_blocks(void)
{
    check_bounded(shrink_and_free);
}

static void the_blocks_of_ended_graphs(void)
{
    check_bounded(capture_and_destroy);
}

static void blocks_left_on_a_stream_that_allocates_none(void)
{
    check_bounded(free_on_a_stream);
}

/* A miss must find some epoch older than the lag, at whichever moment it comes. */
static void a_lagging_stream_is_fenced_before_the_pool_runs_dry(void)
{
    for (int lag = 2; lag <= 12; lag++) {
        struct rig rig = rig_open(NULL);
        struct queue queue = queue_open(&rig);
        for (int round = 0; round < 3000; round++) {
            free_on_a_stream(&queue);
            if (round % lag == 0)
                fake_stream_finish(queue.native);
        }
        CHECK_LE(STATS_AT_REST(rig.pool).peak_reserved, (size_t)(3 * lag + 4) * SIZE);
        rig_close(&rig);
    }
}

static void a_stream_that_reuses_its_own_needs_no_synchronize(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    for (size_t size = SIZE; size < 16 * SIZE; size += SIZE)
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, size)));
    CHECK_EQ(stats_of(rig.pool).synchronizations, 0);
    rig_close(&rig);
}

TAP_MAIN(TAP_VARIANT(many_blocks_that_add_up_to_little, "synchronize-only"),
         ON_FENCED(a_lagging_stream_is_fenced_before_the_pool_runs_dry),
         ON_DEVICES(deferred_blocks_with_recorded_uses), ON_DEVICES(the_tails_of_shrunk_blocks),
         ON_DEVICES(the_blocks_of_ended_graphs),
         ON_DEVICES(blocks_left_on_a_stream_that_allocates_none),
         ON_SYNCHRONIZE_ONLY(a_stream_that_reuses_its_own_needs_no_synchronize))
