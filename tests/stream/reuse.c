/* What reuse costs: nothing on the same stream, and few fences between streams. */
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

static void the_same_stream_reuses_at_once_without_the_driver(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    fake_stream_hold(queue.native);
    for (SMALL_AND_LARGE(size)) {
        void *first = queue_alloc(&queue, size);
        CHECK_OK(mtpool_free_async(queue.stream, first));
        uint64_t calls = fake_device_calls(rig.device, FAKE_ANY_CALL);
        for (int round = 0; round < 500; round++) {
            void *block = queue_alloc(&queue, size);
            CHECK(block == first);
            CHECK_OK(round % 2 ? mtpool_free(rig.pool, block)
                               : mtpool_free_async(queue.stream, block));
        }
        CHECK_EQ(fake_device_calls(rig.device, FAKE_ANY_CALL), calls);
    }
    fake_stream_release(queue.native);
    rig_close(&rig);
}

static void large_blocks_split_and_merge_on_their_stream(void)
{
    struct rig rig = rig_open("reserve=16M,limit=16M,cache=0");
    struct queue queue = queue_open(&rig);
    fake_stream_hold(queue.native);
    uint64_t calls = fake_device_calls(rig.device, FAKE_ANY_CALL);
    static const size_t cuts[] = {1, 16, 2, 8, 1};
    for (size_t cut = 0; cut < COUNT_OF(cuts); cut++) {
        size_t parts = cuts[cut];
        void *blocks[16];
        for (size_t i = 0; i < parts; i++)
            blocks[i] = queue_alloc(&queue, 16 * MIB / parts);
        for (size_t i = 0; i < parts; i++)
            CHECK_OK(mtpool_free_async(queue.stream, blocks[i * 7 % parts]));
        CHECK_EQ(STATS_AT_REST(rig.pool).pending, 16 * MIB);
    }
    CHECK_EQ(fake_device_calls(rig.device, FAKE_ANY_CALL), calls);
    fake_stream_release(queue.native);
    rig_close(&rig);
}

static void a_streams_hole_joins_its_idle_neighbour(void)
{
    struct rig rig = rig_open("reserve=16M,limit=16M");
    struct queue queue = queue_open(&rig);
    CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, 6 * MIB)));
    queue_alloc(&queue, 16 * MIB);
    rig_close(&rig);
}

static void one_fence_serves_sixteen_small_frees(void)
{
    enum {
        FREES = 20000
    };
    struct rig rig = rig_open(NULL);
    struct queue producer = queue_open(&rig);
    struct queue consumer = queue_open(&rig);
    for (int round = 0; round < FREES; round++) {
        void *block = queue_alloc(&producer, 4 * KIB);
        fake_stream_wait(consumer.native, producer.native);
        fake_stream_launch(consumer.native, block, 4 * KIB);
        if (round < FREES / 2) {
            CHECK_OK(mtpool_free_async(consumer.stream, block));
        } else {
            CHECK_OK(mtpool_record_use(consumer.stream, block));
            CHECK_OK(mtpool_free(rig.pool, block));
        }
        if (round % 10 == 0)
            fake_stream_finish(consumer.native);
    }
    CHECK_LE(fake_device_calls(rig.device, FAKE_FENCE_RECORD), FREES / 16);
    CHECK_EQ(fake_device_calls(rig.device, FAKE_SYNCHRONIZE), 0);
    CHECK_LE(STATS_AT_REST(rig.pool).peak_reserved, 16 * MIB);
    rig_close(&rig);
}

static void leave_memory_behind(void *context, size_t index)
{
    (void)index;
    const struct queue *queue = context;
    CHECK_OK(mtpool_free(queue->rig->pool, queue_alloc(queue, 32 * MIB)));
    fake_stream_finish(queue->native);
}

static void idle_and_detached_streams_serve_others_before_the_pool_grows(void)
{
    struct rig rig = rig_open(NULL);
    size_t reserved = 0;
    for (int round = 0; round < 8; round++) {
        struct queue queue = queue_open(&rig);
        if (round % 2)
            run_threads(1, leave_memory_behind, &queue);
        else
            leave_memory_behind(&queue, 0);
        if (round >= 4)
            queue_close(&queue);
        if (round == 0)
            reserved = stats_of(rig.pool).reserved;
    }
    CHECK_EQ(STATS_AT_REST(rig.pool).peak_reserved, reserved);
    CHECK_EQ(stats_of(rig.pool).synchronizations, 0);
    rig_close(&rig);
}

static void a_stalled_stream_holds_up_only_its_own_memory(void)
{
    struct rig rig = rig_open("limit=16M,min_chunk=2M,growth=0,oom_wait=none");
    struct queue stalled = queue_open(&rig);
    struct queue queues[] = {queue_open(&rig), queue_open(&rig)};
    fake_stream_hold(stalled.native);
    for (SMALL_AND_LARGE(size))
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&stalled, size)));
    for (size_t round = 0; round < 200; round++) {
        const struct queue *queue = &queues[round % 2];
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(queue, round % 3 ? 10 * MIB : SMALL)));
        fake_stream_finish(queue->native);
    }
    fake_stream_release(stalled.native);
    rig_close(&rig);
}

static void memory_the_cpu_writes_waits_even_on_its_own_stream(void)
{
    for (SMALL_AND_LARGE(size)) {
        struct rig rig = rig_open(NULL);
        struct queue queue = queue_open(&rig);
        for (int round = 0; round < 20000; round++) {
            CHECK_OK(mtpool_free_async(queue.stream, queue_alloc(&queue, size)));
            if (round % 8 == 0)
                fake_stream_finish(queue.native);
        }
        CHECK_LE(STATS_AT_REST(rig.pool).peak_reserved, 8 * MIB + 32 * size);
        CHECK_LE(fake_device_live_fences(rig.device), 64);
        CHECK_EQ(stats_of(rig.pool).synchronizations, 0);
        rig_close(&rig);
    }
}

/* Columns of 1 to 256 MiB, in a fixed pool that is never more than 60% full. */
static int failures_with(size_t streams)
{
    struct rig rig = rig_open("reserve=4G,limit=4G");
    struct queue queues[8];
    void *blocks[200] = {0};
    uint64_t random = random_seed(0);
    size_t live = 0;
    int failures = 0;
    for (size_t i = 0; i < streams; i++)
        queues[i] = queue_open(&rig);
    for (int step = 0; step < 10000; step++) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];
        size_t size = random_size(&random, MIB, 256 * MIB);
        struct queue *queue = &queues[random_below(&random, COUNT_OF(queues)) % streams];
        live -= *block ? mtpool_usable_size(rig.pool, *block) : 0;
        CHECK_OK(mtpool_free(rig.pool, *block));
        bool is_wanted = live + size <= 4 * GIB / 10 * 6;
        *block = is_wanted ? mtpool_alloc_async(queue->stream, size) : NULL;
        live += *block ? mtpool_usable_size(rig.pool, *block) : 0;
        failures += is_wanted && !*block;
    }
    rig_close(&rig);
    return failures;
}

static void eight_streams_fragment_a_fixed_pool_no_more_than_one(void)
{
    CHECK_LE(failures_with(8), failures_with(1) + 2);
}

TAP_MAIN(TAP_VARIANT(eight_streams_fragment_a_fixed_pool_no_more_than_one, "gpu"),
         ON_GPUS(the_same_stream_reuses_at_once_without_the_driver),
         ON_SYNCHRONIZE_ONLY(the_same_stream_reuses_at_once_without_the_driver),
         ON_GPUS(large_blocks_split_and_merge_on_their_stream),
         ON_DEVICES(a_streams_hole_joins_its_idle_neighbour),
         ON_FENCED(one_fence_serves_sixteen_small_frees),
         ON_FENCED(idle_and_detached_streams_serve_others_before_the_pool_grows),
         ON_FENCED(a_stalled_stream_holds_up_only_its_own_memory),
         ON_PINNED(memory_the_cpu_writes_waits_even_on_its_own_stream))
