/* Every allocation of metadata fails in turn: alone, and together with all later ones. */
#include "hooks.h"
#include "support/churn.h"
#include "support/process.h"

#define OPTIONS "limit=64M,min_chunk=2M,growth=0,direct_above=3M"

static void check_recovered(const struct rig *rig)
{
    CHECK_EQ(STATS_AT_REST(rig->pool).allocated, 0);
    CHECK_OK(mtpool_trim(rig->pool, 0));
    CHECK_EQ(STATS_AT_REST(rig->pool).reserved, 0);
    rig_check_all_available(rig, 2 * MIB, 0);
}

/* A scenario accepts MTPOOL_OUT_OF_MEMORY alone, and leaves no block live. */
static void fail_each_allocation(void (*scenario)(const struct rig *rig))
{
    static const uint64_t counts[] = {1, UINT64_MAX};
    if (UNDER_THREAD_SANITIZER)
        tap_skip("one thread at a time, and thousands of pools");
    race_points_stop_yielding();
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        uint64_t skip = 0;
        for (bool struck = true; struck; skip++) {
            struct rig rig = rig_open(OPTIONS);
            metadata_inject(skip, counts[i]);
            scenario(&rig);
            struck = metadata_heal() != 0;
            check_recovered(&rig);
            rig_close(&rig);
        }
        CHECK_GE(skip, 10);
    }
}

static bool succeeded(mtpool_status status)
{
    if (status != MTPOOL_OK)
        CHECK_FAILS(status, MTPOOL_OUT_OF_MEMORY, "");
    return status == MTPOOL_OK;
}

static bool got(const void *result)
{
    if (!result)
        CHECK_NULL(result, MTPOOL_OUT_OF_MEMORY, "");
    return result != NULL;
}

static void churn_briefly(const struct rig *rig)
{
    churn(rig, (struct churn_plan){.threads = 1,
                                   .steps = 32,
                                   .slots = 6,
                                   .largest = 4 * MIB,
                                   .trim_every = 12,
                                   .shaped = true,
                                   .tolerated = MTPOOL_OUT_OF_MEMORY});
}

static void while_blocks_come_and_go(void)
{
    fail_each_allocation(churn_briefly);
}

/* Frees by every route that ties a block to a graph, and returns how many it put in `tied`. */
static size_t tie_blocks(const struct queue *queue, size_t size, void *const older[2], void **tied)
{
    mtpool *pool = queue->rig->pool;
    size_t count = 0;
    void *captured = mtpool_alloc_async(queue->stream, size);
    /* A request that fails may be one that would have had to wait for the device. */
    if (captured)
        tied[count++] = captured;
    else if (mtpool_last_status() != MTPOOL_NOT_READY)
        CHECK_NULL(captured, MTPOOL_OUT_OF_MEMORY, "");
    if (older[0] && succeeded(mtpool_record_use(queue->stream, older[0])))
        tied[count++] = older[0];
    if (older[1])
        tied[count++] = older[1];
    CHECK_OK(mtpool_free(pool, captured));
    CHECK_OK(mtpool_free(pool, older[0]));
    CHECK_OK(mtpool_free_async(queue->stream, older[1]));
    return count;
}

/* While a replay is using them, no request may get one of the blocks. */
static void check_kept(const struct rig *rig, void *const *blocks, size_t count, size_t size)
{
    succeeded(mtpool_trim(rig->pool, 0));
    struct fake_stream *replay = fake_stream_create(rig->device);
    fake_stream_hold(replay);
    for (size_t i = 0; i < count; i++)
        fake_stream_launch(replay, blocks[i], size);
    void *others[8];
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        others[i] = mtpool_alloc_with(rig->pool, size, REQUEST(.flags = MTPOOL_NO_WAIT));
        CHECK(!others[i] || !fake_device_is_busy(rig->device, others[i], size, NULL));
    }
    for (size_t i = 0; i < COUNT_OF(others); i++)
        CHECK_OK(mtpool_free(rig->pool, others[i]));
    fake_stream_release(replay);
}

static void capture_one_graph(const struct queue *queue, size_t size)
{
    mtpool *pool = queue->rig->pool;
    mtpool_graph_pool *graph_pool = mtpool_graph_pool_create(pool);
    if (!got(graph_pool))
        return;
    void *older[2];
    for (size_t i = 0; i < COUNT_OF(older); i++)
        got(older[i] = mtpool_alloc(pool, size));
    if (succeeded(mtpool_capture_begin(queue->stream, graph_pool))) {
        void *tied[3];
        fake_stream_set_capturing(queue->native, true);
        size_t count = tie_blocks(queue, size, older, tied);
        fake_stream_set_capturing(queue->native, false);
        CHECK_OK(mtpool_capture_end(queue->stream));
        check_kept(queue->rig, tied, count, size);
    } else {
        for (size_t i = 0; i < COUNT_OF(older); i++)
            CHECK_OK(mtpool_free(pool, older[i]));
    }
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
}

static void capture_graphs(const struct rig *rig)
{
    struct queue queue = {rig, fake_stream_create(rig->device), NULL};
    queue.stream = mtpool_stream_attach(rig->pool, queue.native);
    if (!got(queue.stream))
        return;
    for (SMALL_AND_LARGE(size))
        capture_one_graph(&queue, size);
    succeeded(mtpool_stream_detach(queue.stream));
}

static void while_capturing(void)
{
    fail_each_allocation(capture_graphs);
}

static void while_creating(void)
{
    struct rig rig = rig_open(NULL);
    mtpool *pool = NULL;
    uint64_t skip = 0;
    for (; !pool; skip++) {
        metadata_inject(skip, 1);
        pool = mtpool_create_custom(fake_device_backend(rig.device), rig.device, "reserve=8M");
        metadata_heal();
        CHECK_EQ(fake_device_bytes(rig.device), got(pool) ? 8 * MIB : 0);
    }
    CHECK_GE(skip, 3);
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, SMALL))));
    CHECK_OK(mtpool_destroy(pool));
    rig_close(&rig);
}

TAP_MAIN(ON_MEMORIES(while_blocks_come_and_go), ON_DEVICES(while_blocks_come_and_go),
         ON_DEVICES(while_capturing), ON_FAKES(while_creating), ON_GPUS(while_creating))
