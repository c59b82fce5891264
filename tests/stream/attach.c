/* A stream's life in a pool. */
#include "support/rig.h"
#include "support/threads.h"

static void attaching_is_counted(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    CHECK(queue_open(&rig).stream != queue.stream);
    CHECK(mtpool_stream_attach(rig.pool, queue.native) == queue.stream);
    CHECK_OK(mtpool_stream_detach(queue.stream));
    CHECK_OK(mtpool_free_async(queue.stream, queue_alloc(&queue, SMALL)));
    queue_close(&queue);
    rig_close(&rig);
}

static void a_back_end_without_streams_refuses(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_NULL(mtpool_stream_attach(rig.pool, &rig), MTPOOL_INVALID_ARGUMENT, "synchronize");
    rig_close(&rig);
}

static void the_back_end_may_refuse_a_handle(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_NULL(mtpool_stream_attach(rig.pool, NULL), MTPOOL_INVALID_ARGUMENT, "stream");
    rig_close(&rig);
}

static void a_stream_belongs_to_one_pool(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    mtpool *other = fake_device_pool(rig.device, NULL);
    mtpool_stream *others_view = MUST(mtpool_stream_attach(other, queue.native));
    CHECK(others_view != queue.stream);
    CHECK_NULL(mtpool_alloc_with(rig.pool, 1, REQUEST(.stream = others_view)),
               MTPOOL_INVALID_ARGUMENT, "stream");
    void *block = queue_alloc(&queue, SMALL);
    CHECK_FAILS(mtpool_free_async(others_view, block), MTPOOL_BAD_POINTER, "");
    CHECK_FAILS(mtpool_record_use(others_view, block), MTPOOL_BAD_POINTER, "");
    CHECK_OK(mtpool_destroy(other));
    rig_close(&rig);
}

static void live_blocks_outlast_the_detach_and_wait_for_its_fence(void)
{
    for (SMALL_AND_LARGE(size)) {
        struct rig rig = rig_open("limit=4M");
        struct queue queue = queue_open(&rig);
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, size)));
        void *allocated = queue_alloc(&queue, size);
        void *recorded = rig_alloc(&rig, size);
        CHECK_OK(mtpool_record_use(queue.stream, recorded));
        fake_stream_launch(queue.native, recorded, size);
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, size)));
        queue_close(&queue);
        CHECK_OK(mtpool_free(rig.pool, allocated));
        CHECK_OK(mtpool_free(rig.pool, recorded));
        rig_check_all_available(&rig, size, 0);
        rig_close(&rig);
    }
}

static void a_reused_handle_is_a_new_stream(void)
{
    for (SMALL_AND_LARGE(size)) {
        struct rig rig = rig_open("limit=4M");
        struct queue queue = queue_open(&rig);
        void *survivor = queue_alloc(&queue, size);
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, size)));
        queue_close(&queue);
        fake_stream_recreate(queue.native);
        queue.stream = MUST(mtpool_stream_attach(rig.pool, queue.native));
        CHECK_OK(mtpool_free(rig.pool, survivor));
        queue_check_all_available(&queue, size, 0);
        rig_close(&rig);
    }
}

static void use_queue(void *context, size_t index)
{
    (void)index;
    const struct queue *queue = context;
    for (SMALL_AND_LARGE(size))
        for (int round = 0; round < 100; round++)
            CHECK_OK(mtpool_free_async(queue->stream, queue_alloc(queue, size)));
}

static void the_last_detach_drains_sleeping_threads(void)
{
    struct rig rig = rig_open("limit=4M");
    struct queue queue = queue_open(&rig);
    struct sleeper *sleeper = sleeper_start(use_queue, &queue);
    sleeper_await(sleeper);
    queue_close(&queue);
    rig_alloc(&rig, 4 * MIB);
    sleeper_join(sleeper);
    rig_close(&rig);
}

static void a_detach_that_cannot_fence_leaves_the_stream_attached(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    use_queue(&queue, 0);
    fake_stream_set_capturing(queue.native, true);
    CHECK_FAILS(mtpool_stream_detach(queue.stream), MTPOOL_NOT_READY, "");
    fake_stream_set_capturing(queue.native, false);
    use_queue(&queue, 0);
    queue_close(&queue);
    rig_close(&rig);
}

static void attach_the_same(void *context, size_t index)
{
    (void)index;
    struct queue queue = *(struct queue *)context;
    for (int round = 0; round < 500; round++) {
        queue.stream = MUST(mtpool_stream_attach(queue.rig->pool, queue.native));
        void *block = queue_alloc(&queue, round % 2 ? SMALL : LARGE);
        CHECK_OK(mtpool_stream_detach(queue.stream));
        CHECK_OK(mtpool_free(queue.rig->pool, block));
        if (round % 8 == 0)
            fake_stream_finish(queue.native);
    }
}

static void attach_races_the_last_detach(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = {&rig, fake_stream_create(rig.device), NULL};
    run_threads(3, attach_the_same, &queue);
    fake_stream_destroy(queue.native);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

static void ten_thousand_streams_come_and_go(void)
{
    struct rig rig = rig_open(NULL);
    mtpool_stats early = {0};
    for (int round = 0; round < 10000; round++) {
        struct queue queue = queue_open(&rig);
        void *survivor = queue_alloc(&queue, round % 2 ? SMALL : LARGE);
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, SMALL)));
        fake_stream_finish(queue.native);
        queue_close(&queue);
        CHECK_OK(mtpool_free(rig.pool, survivor));
        if (round == 1000)
            early = STATS_AT_REST(rig.pool);
    }
    CHECK_LE(STATS_AT_REST(rig.pool).metadata, early.metadata + early.metadata / 4);
    CHECK_LE(stats_of(rig.pool).reserved, 2 * early.reserved);
    CHECK_LE(fake_device_live_fences(rig.device), 1000);
    rig_close(&rig);
}

static void a_thousand_streams_at_once(void)
{
    static struct queue queues[1000];
    struct rig rig = rig_open(NULL);
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        queues[i] = queue_open(&rig);
    for (int round = 0; round < 2; round++)
        for (size_t i = 0; i < COUNT_OF(queues); i++)
            CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queues[i], SMALL)));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

TAP_MAIN(ON_DEVICES(attaching_is_counted), ON_MEMORIES(a_back_end_without_streams_refuses),
         ON_GPUS(the_back_end_may_refuse_a_handle), ON_GPUS(a_stream_belongs_to_one_pool),
         ON_DEVICES(live_blocks_outlast_the_detach_and_wait_for_its_fence),
         ON_DEVICES(a_reused_handle_is_a_new_stream),
         ON_DEVICES(the_last_detach_drains_sleeping_threads),
         ON_FENCED(a_detach_that_cannot_fence_leaves_the_stream_attached),
         ON_DEVICES(attach_races_the_last_detach), ON_DEVICES(ten_thousand_streams_come_and_go),
         ON_GPUS(a_thousand_streams_at_once))
