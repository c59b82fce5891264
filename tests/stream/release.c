/* Memory on its way back to the driver. The fake device checks that no work can still touch it. */
#include "support/rig.h"
#include "support/threads.h"

static void one_synchronize_serves_a_batch(void)
{
    struct rig rig = rig_open("min_chunk=2M,growth=0");
    struct queue queue = queue_open(&rig);
    void *blocks[100];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = queue_alloc(&queue, 2 * MIB);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, COUNT_OF(blocks) * MIB);
    CHECK_EQ(fake_device_calls(rig.device, FAKE_SYNCHRONIZE), 1);
    rig_close(&rig);
}

static void trim_and_destroy_wait_for_unfinished_work(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    for (SMALL_AND_LARGE(size))
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, size)));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(fake_device_bytes(rig.device), 0);
    for (SMALL_AND_LARGE(size)) {
        queue_alloc(&queue, size);
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, size)));
    }
    rig_close(&rig);
}

static void decay_reaches_memory_left_on_streams(void)
{
    struct rig rig = rig_open("decay=10ms,background=on");
    struct queue queue = queue_open(&rig);
    for (SMALL_AND_LARGE(size))
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, size)));
    fake_stream_finish(queue.native);
    CHECK_EVENTUALLY(fake_device_bytes(rig.device) == 0);
    CHECK_OK(mtpool_destroy(rig.pool));
    fake_device_destroy(rig.device);
}

static void no_free_waits_for_the_device(void)
{
    struct rig rig = rig_open("direct_above=4M,decay=1ms,background=off");
    struct queue queue = queue_open(&rig);
    void *blocks[2000];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = queue_alloc(&queue, i % 7 ? SMALL : (i % 5 + 1) * LARGE);
    fake_stream_hold(queue.native);
    uint64_t before = fake_device_calls(rig.device, FAKE_SYNCHRONIZE);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK_OK((i % 2 ? mtpool_free : mtpool_free_deferred)(rig.pool, blocks[i]));
        if (i % 200 == 0)
            sleep_ms(2);
    }
    CHECK_EQ(fake_device_calls(rig.device, FAKE_SYNCHRONIZE), before);
    fake_stream_release(queue.native);
    rig_close(&rig);
}

static void deferred_frees_stay_bounded(void)
{
    struct rig rig = rig_open(NULL);
    struct fake_stream *unseen = fake_stream_create(rig.device);
    for (int round = 0; round < 5000; round++) {
        size_t size = round % 4 ? SMALL : LARGE;
        void *block = rig_alloc(&rig, size);
        fake_stream_launch(unseen, block, size);
        CHECK_OK(mtpool_free_deferred(rig.pool, block));
        if (round % 16 == 0)
            fake_stream_finish(unseen);
    }
    CHECK_LE(STATS_AT_REST(rig.pool).peak_reserved, 128 * MIB);
    CHECK_LE(stats_of(rig.pool).synchronizations, rig.features.device_fence ? 0 : 5000 / 4);
    rig_close(&rig);
}

static void direct_blocks_do_not_pile_up(void)
{
    struct rig rig = rig_open("direct_above=4M");
    struct queue queue = queue_open(&rig);
    for (int round = 0; round < 200; round++) {
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, 64 * MIB)));
        fake_stream_finish(queue.native);
    }
    CHECK_LE(STATS_AT_REST(rig.pool).peak_reserved, 4 * (64 * MIB));
    CHECK_GE(stats_of(rig.pool).backend_allocs, 200);
    rig_close(&rig);
}

static void shrinking_gives_away_no_busy_bytes(void)
{
    struct rig rig = rig_open("limit=8M");
    struct queue queue = queue_open(&rig);
    fake_stream_hold(queue.native);
    CHECK_OK(mtpool_resize(rig.pool, queue_alloc(&queue, 4 * MIB), LARGE));
    void *recorded = rig_alloc(&rig, 4 * MIB);
    CHECK_OK(mtpool_record_use(queue.stream, recorded));
    fake_stream_launch(queue.native, recorded, 4 * MIB);
    CHECK_OK(mtpool_resize(rig.pool, recorded, LARGE));
    CHECK_EQ(rig_exhaust(&rig, LARGE, MTPOOL_NO_WAIT), 0);
    fake_stream_release(queue.native);
    rig_close(&rig);
}

static void growing_takes_no_busy_bytes(void)
{
    struct rig rig = rig_open("reserve=8M");
    struct queue queue = queue_open(&rig);
    void *block = MUST(mtpool_alloc_async(queue.stream, 4 * MIB));
    fake_stream_hold(queue.native);
    CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, 4 * MIB)));
    CHECK_FAILS(mtpool_resize(rig.pool, block, 8 * MIB), MTPOOL_OUT_OF_MEMORY, "not free");
    fake_stream_release(queue.native);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_OK(mtpool_resize(rig.pool, block, 8 * MIB));
    rig_close(&rig);
}

struct shrink_in_trim {
    struct rig rig;
    void *block;
};

static void shrink_block(void *context, size_t index)
{
    (void)index;
    struct shrink_in_trim *test = context;
    CHECK_OK(mtpool_resize(test->rig.pool, test->block, GRANULE));
}

static void shrink_at_first_synchronize(void *context, enum fake_call call)
{
    struct shrink_in_trim *test = context;
    if (call == FAKE_SYNCHRONIZE && test->block) {
        run_threads(1, shrink_block, test);
        test->block = NULL;
    }
}

static void a_tail_that_is_shed_during_a_trim_gets_a_synchronize_of_its_own(void)
{
    struct shrink_in_trim test = {.rig = rig_open(NULL)};
    struct queue queue = queue_open(&test.rig);
    test.block = rig_alloc(&test.rig, 4 * GRANULE);
    CHECK_OK(mtpool_free(test.rig.pool, queue_alloc(&queue, GRANULE)));
    fake_device_observe(test.rig.device, shrink_at_first_synchronize, &test);
    CHECK_OK(mtpool_trim(test.rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(test.rig.pool).reserved, GRANULE);
    CHECK_EQ(fake_device_calls(test.rig.device, FAKE_SYNCHRONIZE), 2);
    rig_close(&test.rig);
}

static void a_preferred_block_comes_back_only_in_stream_order(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    struct queue other = queue_open(&rig);
    for (SMALL_AND_LARGE(size)) {
        void *blocks[3];
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = queue_alloc(&queue, size);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
        CHECK(mtpool_alloc_with(rig.pool, size,
                                REQUEST(.preferred = blocks[1], .stream = queue.stream)) ==
              blocks[1]);
        queue_use_new(
            &other, MUST(mtpool_alloc_with(
                        rig.pool, size, REQUEST(.preferred = blocks[0], .stream = other.stream))));
    }
    rig_close(&rig);
}

TAP_MAIN(ON_DEVICES(growing_takes_no_busy_bytes),
         TAP_VARIANT(a_tail_that_is_shed_during_a_trim_gets_a_synchronize_of_its_own,
                     "virtual-gpu"),
         ON_GPUS(one_synchronize_serves_a_batch),
         ON_DEVICES(trim_and_destroy_wait_for_unfinished_work),
         ON_DEVICES(decay_reaches_memory_left_on_streams), ON_GPUS(no_free_waits_for_the_device),
         ON_SYNCHRONIZE_ONLY(no_free_waits_for_the_device), ON_GPUS(deferred_frees_stay_bounded),
         ON_SYNCHRONIZE_ONLY(deferred_frees_stay_bounded), ON_DEVICES(direct_blocks_do_not_pile_up),
         ON_FENCED(shrinking_gives_away_no_busy_bytes),
         ON_GPUS(a_preferred_block_comes_back_only_in_stream_order))
