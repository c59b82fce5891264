/* Blocks that are freed inside a drain's window. These cases set the window themselves, so no drain
 * runs. They use the fake clock, so that a busy machine cannot make a request time out. */
#include "supply/release.h"
#include "support/rig.h"

static struct rig rig;

/* No pass of the drain comes between the free and the request. */
static void a_full_slab_in_a_window_is_quarantined_by_its_first_free(void)
{
    rig = rig_open("cache=0");
    void *first = rig_alloc(&rig, KIB);
    for (size_t i = 1; i < mtp_slab_blocks(mtp_class_of(KIB)); i++)
        rig_alloc(&rig, KIB);
    struct mtp_heap *heap = rig.pool->domain.slabs.heap;
    mtp_heap_set_window(heap,
                        (struct mtp_range){(uintptr_t)first - MTP_PAGE, (uintptr_t)first + 1});
    CHECK_OK(mtpool_free(rig.pool, first));
    CHECK(rig_alloc(&rig, KIB) != first);
    mtp_heap_set_window(heap, (struct mtp_range){0, 0});
    mtp_end_quarantine(rig.pool);
    CHECK(rig_alloc(&rig, KIB) == first);
    rig_close(&rig);
}

/* Frees the block while a window covers all addresses. It then removes the window, as if the drain
 * had ended right after the free. */
static void free_in_a_window(const struct queue *queue, void *block)
{
    MTP_FOR_EACH_HEAP (heap, &rig.pool->domain)
        mtp_heap_set_window(heap, (struct mtp_range){0, UINTPTR_MAX});
    CHECK_OK(mtpool_free_async(queue->stream, block));
    MTP_FOR_EACH_HEAP (heap, &rig.pool->domain)
        mtp_heap_set_window(heap, (struct mtp_range){0, 0});
}

/* No other memory can serve the request, and the device is stuck. A block that another stream has
 * used must go on waiting. */
static void a_stream_that_runs_out_gets_its_drained_blocks_back(void)
{
    for (SMALL_AND_LARGE(size)) {
        rig = rig_open("limit=4M,cache=0");
        struct queue own = queue_open(&rig);
        struct queue other = queue_open(&rig);
        const mtpool_request *at_once = REQUEST(.stream = own.stream, .flags = MTPOOL_NO_WAIT);
        fake_stream_hold(own.native);
        fake_stream_hold(other.native);
        void *drained = queue_alloc(&own, size);
        void *shared = queue_alloc(&own, size);
        CHECK_OK(mtpool_record_use(other.stream, shared));
        while (mtpool_alloc_with(rig.pool, size, at_once))
            continue;
        free_in_a_window(&own, shared);
        free_in_a_window(&own, drained);
        CHECK_EQ(rig.pool->queues.blocks_awaiting_drain, 1);
        CHECK(!mtpool_alloc_with(rig.pool, size,
                                 REQUEST(.stream = other.stream, .flags = MTPOOL_NO_WAIT)));
        CHECK(mtpool_alloc_with(rig.pool, size, at_once) == drained);
        CHECK(!mtpool_alloc_with(rig.pool, size, at_once));
        CHECK_EQ(rig.pool->queues.blocks_awaiting_drain, 0);
        CHECK_EQ(stats_of(rig.pool).pending, size);
        fake_stream_release(own.native);
        fake_stream_release(other.native);
        queue_close(&own);
        queue_close(&other);
        rig_close(&rig);
    }
}

/* The request needs the block's chunk released, and so its work finished. */
static void a_block_that_is_taken_back_is_still_waited_for(void)
{
    rig = rig_open("growth=0,limit=32M");
    struct queue queue = queue_open(&rig);
    free_in_a_window(&queue, queue_alloc(&queue, 16 * MIB));
    CHECK_EQ(rig.pool->queues.blocks_awaiting_drain, 1);
    queue_alloc(&queue, 24 * MIB);
    CHECK_EQ(stats_of(rig.pool).pending, 0);
    queue_close(&queue);
    rig_close(&rig);
}

TAP_MAIN(ON_PLAIN(a_full_slab_in_a_window_is_quarantined_by_its_first_free),
         TAP_VARIANT(a_stream_that_runs_out_gets_its_drained_blocks_back, "gpu"),
         TAP_VARIANT(a_block_that_is_taken_back_is_still_waited_for, "gpu"),
         ON_FENCES_ONLY(a_block_that_is_taken_back_is_still_waited_for),
         ON_SYNCHRONIZE_ONLY(a_block_that_is_taken_back_is_still_waited_for))
