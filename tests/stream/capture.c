/* Graph pools. A graph uses the same addresses at every replay, so the pool must not give them to
 * anyone else while the graph pool exists. */
#include "stream/capture.h"
#include "support/live_set.h"
#include "support/process.h"

#define POOL_SIZE (8 * MIB)

/* Checks that the pool gives these blocks to nobody else. It queues work on them, as a replay
 * would, and then allocates all that the pool has. Getting a block that is busy fails the case. */
static void check_kept(const struct queue *queue, void *const *blocks, size_t count, size_t size)
{
    const struct rig *rig = queue->rig;
    CHECK_OK(mtpool_trim(rig->pool, 0));
    struct fake_stream *replay = fake_stream_create(rig->device);
    fake_stream_hold(replay);
    for (size_t i = 0; i < count; i++)
        fake_stream_launch(replay, blocks[i], size);
    CHECK_LE(queue_exhaust(queue, size, MTPOOL_NO_WAIT), POOL_SIZE - count * size);
    CHECK_LE(rig_exhaust(rig, size, MTPOOL_NO_WAIT), POOL_SIZE - count * size);
    fake_stream_release(replay);
}

static void blocks_allocated_freed_or_recorded_in_a_capture_stay_with_it(void)
{
    for (SMALL_AND_LARGE(size)) {
        struct rig rig = rig_open("limit=8M");
        struct queue queue = queue_open(&rig);
        mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
        void *blocks[7] = {rig_alloc(&rig, size), rig_alloc(&rig, size), queue_alloc(&queue, size)};
        begin(&queue, graph_pool);
        for (size_t i = 3; i < COUNT_OF(blocks); i++)
            blocks[i] = captured_alloc(&queue, size);
        CHECK_OK(mtpool_free_async(queue.stream, blocks[0]));
        CHECK_OK(mtpool_record_use(queue.stream, blocks[1]));
        CHECK_OK(mtpool_free(rig.pool, blocks[2]));
        end(&queue);
        CHECK_OK(mtpool_free(rig.pool, blocks[1]));
        CHECK_OK(mtpool_free(rig.pool, blocks[3]));
        CHECK_OK(mtpool_free_idle(rig.pool, blocks[4]));
        CHECK_OK(mtpool_free_deferred(rig.pool, blocks[5]));
        CHECK_OK(mtpool_free_async(queue_open(&rig).stream, blocks[6]));
        CHECK_GE(STATS_AT_REST(rig.pool).pending, COUNT_OF(blocks) * size);
        check_kept(&queue, blocks, COUNT_OF(blocks), size);
        CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
        rig_check_all_available(&rig, size, 0);
        rig_close(&rig);
    }
}

static void graphs_that_share_a_graph_pool_share_its_memory(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queues[] = {queue_open(&rig), queue_open(&rig)};
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    size_t first = 0;
    for (size_t graph = 0; graph < 50; graph++) {
        const struct queue *queue = &queues[graph % 2];
        begin(queue, graph_pool);
        for (int step = 0; step < 10; step++)
            for (SMALL_AND_LARGE(size))
                CHECK_OK(mtpool_free_async(queue->stream, captured_alloc(queue, size)));
        end(queue);
        if (graph == 0)
            first = STATS_AT_REST(rig.pool).pending;
    }
    CHECK_LE(first, 2 * LARGE);
    CHECK_EQ(STATS_AT_REST(rig.pool).pending, first);
    rig_close(&rig);
}

static void check_never_shared(bool same_graph_pool)
{
    struct rig rig = rig_open(NULL);
    struct queue queues[] = {queue_open(&rig), queue_open(&rig), queue_open(&rig)};
    mtpool_graph_pool *common = MUST(mtpool_graph_pool_create(rig.pool));
    /* The set is never emptied. It is static so that LeakSanitizer reports no leak. */
    static struct live_set captured = LIVE_SET_INIT;
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        begin(&queues[i], same_graph_pool ? common : MUST(mtpool_graph_pool_create(rig.pool)));
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        void *blocks[] = {captured_alloc(&queues[i], SMALL), captured_alloc(&queues[i], LARGE)};
        live_set_add(&captured, blocks[0], SMALL);
        live_set_add(&captured, blocks[1], LARGE);
        CHECK_OK(mtpool_free_async(queues[i].stream, blocks[0]));
        CHECK_OK(mtpool_free_async(queues[i].stream, blocks[1]));
        if (!same_graph_pool)
            end(&queues[i]);
    }
    for (size_t i = 0; same_graph_pool && i < COUNT_OF(queues); i++)
        end(&queues[i]);
    rig_close(&rig);
}

static void graph_pools_share_nothing(void)
{
    check_never_shared(false);
}

/* A graph's branches can run at the same time, so one must not reuse what another has freed. */
static void branches_of_one_capture_share_nothing(void)
{
    check_never_shared(true);
}

static void a_block_that_two_branches_use_serves_neither(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queues[] = {queue_open(&rig), queue_open(&rig)};
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    begin(&queues[0], graph_pool);
    begin(&queues[1], graph_pool);
    for (SMALL_AND_LARGE(size)) {
        void *block = captured_alloc(&queues[0], size);
        CHECK_OK(mtpool_record_use(queues[1].stream, block));
        CHECK_OK(mtpool_free(rig.pool, block));
        CHECK(captured_alloc(&queues[0], size) != block);
        CHECK(captured_alloc(&queues[1], size) != block);
    }
    end(&queues[1]);
    end(&queues[0]);
    rig_close(&rig);
}

/* The graph may be launched on any stream, so the capturing stream's order protects nothing. */
static void a_capture_gets_no_block_that_earlier_work_touches(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    fake_stream_hold(queue.native);
    for (SMALL_AND_LARGE(size))
        for (int round = 0; round < 100; round++)
            CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, size)));
    begin(&queue, MUST(mtpool_graph_pool_create(rig.pool)));
    for (SMALL_AND_LARGE(size))
        CHECK(!fake_device_is_busy(rig.device, captured_alloc(&queue, size), size, NULL));
    end(&queue);
    fake_stream_release(queue.native);
    rig_close(&rig);
}

static void a_destroyed_graph_pools_blocks_wait_for_the_last_replay(void)
{
    struct rig rig = rig_open("limit=8M");
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    begin(&queue, graph_pool);
    void *output = captured_alloc(&queue, POOL_SIZE / 2);
    void *scratch = captured_alloc(&queue, POOL_SIZE / 2);
    CHECK_OK(mtpool_free(rig.pool, scratch));
    end(&queue);
    queue_close(&queue);
    struct fake_stream *replay = fake_stream_create(rig.device);
    fake_stream_hold(replay);
    fake_stream_launch(replay, output, POOL_SIZE / 2);
    fake_stream_launch(replay, scratch, POOL_SIZE / 2);
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    CHECK_OK(mtpool_free(rig.pool, output));
    CHECK_EQ(rig_exhaust(&rig, LARGE, MTPOOL_NO_WAIT), 0);
    fake_stream_release(replay);
    CHECK_EQ(rig_exhaust(&rig, LARGE, 0), POOL_SIZE);
    rig_close(&rig);
}

static void a_destroyed_graph_pool_keeps_only_the_chunks_of_its_live_blocks(void)
{
    struct rig rig = rig_open("limit=8M");
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    begin(&queue, graph_pool);
    void *output = captured_alloc(&queue, SMALL);
    CHECK_OK(mtpool_free(rig.pool, captured_alloc(&queue, POOL_SIZE / 2)));
    end(&queue);
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_LE(STATS_AT_REST(rig.pool).reserved, GRANULE);
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, SMALL);
    uint64_t calls = fake_device_calls(rig.device, FAKE_ANY_CALL);
    CHECK_OK(mtpool_free_idle(rig.pool, output));
    CHECK_EQ(fake_device_calls(rig.device, FAKE_ANY_CALL), calls);
    rig_check_all_available(&rig, LARGE, 0);
    rig_close(&rig);
}

static void add_allocated_bytes(void *total, const mtpool_extent *extent)
{
    *(size_t *)total += extent->state == MTPOOL_EXTENT_ALLOCATED ? extent->size : 0;
}

/* The first block of a graph pool starts at the same address as the chunk that holds it. */
static void queries_and_frees_on_a_pool_accept_the_blocks_of_its_graph_pools(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    begin(&queue, MUST(mtpool_graph_pool_create(rig.pool)));
    char *blocks[] = {captured_alloc(&queue, SMALL), captured_alloc(&queue, SMALL)};
    end(&queue);
    size_t walked = 0;
    CHECK_OK(mtpool_walk(rig.pool, add_allocated_bytes, &walked));
    CHECK_EQ(walked, 2 * SMALL);
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 2 * SMALL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        mtpool_block_info info;
        CHECK(mtpool_owner(blocks[i]) == rig.pool);
        CHECK_OK(mtpool_resize(rig.pool, blocks[i], 1));
        CHECK_FAILS(mtpool_resize(rig.pool, blocks[i], LARGE), MTPOOL_OUT_OF_MEMORY, "graph pool");
        CHECK_EQ(mtpool_usable_size(rig.pool, blocks[i]), SMALL);
        CHECK_OK(mtpool_query(rig.pool, blocks[i] + 1, &info, sizeof info));
        CHECK(info.base == blocks[i] && info.size == SMALL);
        CHECK_FAILS(mtpool_free(rig.pool, blocks[i] + 1), MTPOOL_BAD_POINTER, "interior");
        CHECK_OK(mtpool_free(rig.pool, blocks[i]));
        CHECK_FAILS(mtpool_free(rig.pool, blocks[i]), MTPOOL_BAD_POINTER, "already freed");
        CHECK_FAILS(mtpool_record_use(queue.stream, blocks[i]), MTPOOL_BAD_POINTER,
                    "no live block");
    }
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 0);
    rig_close(&rig);
}

static void an_output_serves_a_later_capture_once_its_readers_have_finished(void)
{
    const size_t size = 64 * MIB; /* enough to be worth a synchronize */
    struct rig rig = rig_open("oom_wait=none");
    struct queue queue = queue_open(&rig);
    struct queue reader = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    void *output = alloc_in_new_capture(&queue, graph_pool, size);
    fake_stream_hold(reader.native);
    fake_stream_launch(reader.native, output, size);
    CHECK_OK(mtpool_record_use(reader.stream, output));
    CHECK_OK(mtpool_free(rig.pool, output));
    CHECK(alloc_in_new_capture(&queue, graph_pool, size) != output);
    fake_stream_release(reader.native);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK(alloc_in_new_capture(&queue, graph_pool, size) == output);
    rig_close(&rig);
}

static void a_block_that_two_graph_pools_use_is_kept_until_both_are_destroyed(void)
{
    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        struct rig rig = rig_open("limit=8M");
        struct queue queue = queue_open(&rig);
        mtpool_graph_pool *producer = MUST(mtpool_graph_pool_create(rig.pool));
        mtpool_graph_pool *consumer = MUST(mtpool_graph_pool_create(rig.pool));
        void *block = alloc_in_new_capture(&queue, producer, LARGE);
        begin(&queue, consumer);
        CHECK_OK(is_recorded ? mtpool_record_use(queue.stream, block)
                             : mtpool_free(rig.pool, block));
        end(&queue);
        if (is_recorded)
            CHECK_OK(mtpool_free(rig.pool, block));
        CHECK_OK(mtpool_trim(rig.pool, 0));
        void *later = alloc_in_new_capture(&queue, producer, LARGE);
        CHECK(later != block);
        CHECK_OK(mtpool_free(rig.pool, later));
        CHECK_OK(mtpool_graph_pool_destroy(producer));
        check_kept(&queue, &block, 1, LARGE);
        CHECK_OK(mtpool_graph_pool_destroy(consumer));
        rig_check_all_available(&rig, LARGE, 0);
        rig_close(&rig);
    }
}

static void an_output_serves_a_later_capture_without_a_synchronize(void)
{
    const size_t size = 6 * MIB;
    struct rig rig = rig_open("limit=8M");
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    void *output = alloc_in_new_capture(&queue, graph_pool, size);
    fake_stream_hold(queue.native);
    fake_stream_launch(queue.native, output, size);
    CHECK_OK(mtpool_free(rig.pool, output));
    begin(&queue, graph_pool);
    CHECK(!mtpool_alloc_with(rig.pool, size,
                             REQUEST(.stream = queue.stream, .flags = MTPOOL_NO_WAIT)));
    end(&queue);
    fake_stream_release(queue.native);
    CHECK(alloc_in_new_capture(&queue, graph_pool, size) == output);
    CHECK_OK(mtpool_free_idle(rig.pool, output));
    CHECK(alloc_in_new_capture(&queue, graph_pool, size) == output);
    CHECK_EQ(stats_of(rig.pool).synchronizations, 0);
    rig_close(&rig);
}

static void a_block_that_another_graph_pool_uses_does_not_hold_up_its_neighbours(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *producer = MUST(mtpool_graph_pool_create(rig.pool));
    void *output = alloc_in_new_capture(&queue, producer, SMALL);
    begin(&queue, MUST(mtpool_graph_pool_create(rig.pool)));
    CHECK_OK(mtpool_record_use(queue.stream, output));
    end(&queue);
    begin(&queue, producer);
    void *scratch = captured_alloc(&queue, SMALL);
    CHECK_OK(mtpool_free(rig.pool, scratch));
    CHECK(captured_alloc(&queue, SMALL) == scratch);
    end(&queue);
    rig_close(&rig);
}

static void the_peak_counts_blocks_and_not_the_chunks_around_them(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    for (int round = 0; round < 3; round++) {
        mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
        CHECK_OK(mtpool_free(rig.pool, alloc_in_new_capture(&queue, graph_pool, SMALL)));
        CHECK_EQ(STATS_AT_REST(rig.pool).peak_allocated, SMALL);
        CHECK_OK(mtpool_reset_peaks(rig.pool));
        CHECK_EQ(STATS_AT_REST(rig.pool).peak_allocated, 0);
        CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    }
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 4 * MIB)));
    CHECK_EQ(STATS_AT_REST(rig.pool).peak_allocated, 4 * MIB);
    rig_close(&rig);
}

static int free_under_pressure(void *context, const mtpool_pressure *pressure)
{
    void **block = context;
    bool has_block = *block != NULL;
    CHECK_OK(mtpool_free(pressure->pool, *block));
    *block = NULL;
    return has_block;
}

static void a_capture_gets_what_the_pressure_callback_frees(void)
{
    struct rig rig = rig_open("limit=8M");
    struct queue queue = queue_open(&rig);
    begin(&queue, MUST(mtpool_graph_pool_create(rig.pool)));
    void *garbage = captured_alloc(&queue, POOL_SIZE);
    CHECK_OK(mtpool_on_pressure(rig.pool, free_under_pressure, &garbage));
    /* Leave an error behind. The next request succeeds, so it must not replace that error. */
    CHECK_FAILS(mtpool_capture_end(NULL), MTPOOL_INVALID_ARGUMENT, "");
    captured_alloc(&queue, POOL_SIZE);
    CHECK_EQ(mtpool_last_status(), MTPOOL_INVALID_ARGUMENT);
    CHECK_EQ(stats_of(rig.pool).failed_allocs, 0);
    CHECK_NULL(mtpool_alloc_async(queue.stream, LARGE), MTPOOL_LIMIT_EXCEEDED, "limit");
    CHECK_EQ(stats_of(rig.pool).failed_allocs, 1);
    end(&queue);
    rig_close(&rig);
}

static void a_direct_block_shares_its_chunk_with_no_other(void)
{
    struct rig rig = rig_open("direct_above=512K");
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    begin(&queue, graph_pool);
    CHECK_OK(mtpool_free(rig.pool, captured_alloc(&queue, POOL_SIZE)));
    void *blocks[] = {captured_alloc(&queue, SMALL), captured_alloc(&queue, LARGE)};
    end(&queue);
    mtpool_block_info small;
    mtpool_block_info direct;
    CHECK_OK(mtpool_query(rig.pool, blocks[0], &small, sizeof small));
    CHECK_OK(mtpool_query(rig.pool, blocks[1], &direct, sizeof direct));
    CHECK(small.chunk_base != direct.chunk_base);
    CHECK_OK(mtpool_free(rig.pool, blocks[1]));
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_LE(STATS_AT_REST(rig.pool).reserved, GRANULE);
    rig_close(&rig);
}

static void a_graph_pools_chunks_keep_the_pools_alignment(void)
{
    struct rig rig = rig_open("alignment=4M,growth=0.5,min_chunk=6M");
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    for (int round = 0; round < 4; round++) {
        CHECK_EQ((uintptr_t)alloc_in_new_capture(&queue, graph_pool, SMALL) % (4 * MIB), 0);
        CHECK_EQ((uintptr_t)rig_alloc(&rig, SMALL) % (4 * MIB), 0);
    }
    STATS_AT_REST(rig.pool);
    rig_close(&rig);
}

static void an_aligned_block_needs_no_larger_chunk(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    begin(&queue, MUST(mtpool_graph_pool_create(rig.pool)));
    void *block = MUST(mtpool_alloc_with(rig.pool, GRANULE,
                                         REQUEST(.stream = queue.stream, .alignment = GRANULE)));
    end(&queue);
    CHECK_EQ((uintptr_t)block % GRANULE, 0);
    CHECK_EQ(STATS_AT_REST(rig.pool).pending, 0);
    rig_close(&rig);
}

static void a_new_graph_pool_follows_the_current_options(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    CHECK_OK(mtpool_graph_pool_destroy(MUST(mtpool_graph_pool_create(rig.pool))));
    CHECK_OK(mtpool_configure(rig.pool, "max_overhead=0"));
    alloc_in_new_capture(&queue, MUST(mtpool_graph_pool_create(rig.pool)), SMALL);
    CHECK_EQ(STATS_AT_REST(rig.pool).pending, 0);
    rig_close(&rig);
}

static void a_private_pool_can_have_graph_pools(void)
{
    struct rig parent = rig_open("limit=8M");
    struct rig rig = parent;
    rig.pool = MUST(mtpool_create_private(parent.pool, NULL, NULL, NULL));
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    void *block = alloc_in_new_capture(&queue, graph_pool, LARGE);
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, LARGE);
    CHECK_OK(mtpool_free(rig.pool, block));
    check_kept(&queue, &block, 1, LARGE);
    CHECK_OK(mtpool_destroy(rig.pool));
    rig_check_all_available(&parent, LARGE, 0);
    rig_close(&parent);
}

static void a_graph_pool_keeps_its_blocks_with_cross_stream_reuse_off(void)
{
    struct rig rig = rig_open("limit=8M,cross_stream_reuse=off");
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    void *output = alloc_in_new_capture(&queue, graph_pool, GRANULE);
    CHECK_OK(mtpool_free(rig.pool, output));
    check_kept(&queue, &output, 1, GRANULE);
    CHECK(alloc_in_new_capture(&queue, graph_pool, GRANULE) == output);
    rig_close(&rig);
}

static void a_limit_falls_below_a_graph_pool_only_once_it_is_destroyed(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    CHECK_OK(mtpool_free(rig.pool, alloc_in_new_capture(&queue, graph_pool, POOL_SIZE)));
    CHECK(mtpool_configure(rig.pool, "limit=2M") != MTPOOL_OK);
    CHECK_GE(STATS_AT_REST(rig.pool).pending, POOL_SIZE);
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    CHECK_OK(mtpool_configure(rig.pool, "limit=2M"));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 0);
    rig_close(&rig);
}

struct inheritance {
    const struct rig *rig;
    void *block;
    uint64_t device_calls; /* before the fork */
};

static void free_and_destroy_in_child(void *context)
{
    const struct inheritance *inherited = context;
    const struct rig *rig = inherited->rig;
    CHECK_OK(mtpool_free(rig->pool, inherited->block));
    CHECK_OK(mtpool_destroy(rig->pool));
    CHECK(!mtpool_owner(inherited->block));
    CHECK_EQ(fake_device_calls(rig->device, FAKE_ANY_CALL), inherited->device_calls);
}

static void the_child_of_a_fork_leaves_a_graph_pools_memory_alone(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    void *block = alloc_in_new_capture(&queue, MUST(mtpool_graph_pool_create(rig.pool)), LARGE);
    uint64_t calls = fake_device_calls(rig.device, FAKE_ANY_CALL);
    run_in_child(free_and_destroy_in_child, &(struct inheritance){&rig, block, calls});
    rig_close(&rig);
}

static void no_pool_synchronizes_during_a_capture(void)
{
    struct rig rig = rig_open(NULL);
    struct rig other = rig;
    other.pool = fake_device_pool(rig.device, "limit=8M");
    struct queue queue = queue_open(&rig);
    void *block = rig_alloc(&other, POOL_SIZE);
    begin(&queue, MUST(mtpool_graph_pool_create(rig.pool)));
    CHECK_OK(mtpool_free_deferred(other.pool, block));
    CHECK_NULL(mtpool_alloc(other.pool, LARGE), MTPOOL_NOT_READY, "capture");
    CHECK_FAILS(mtpool_trim(other.pool, 0), MTPOOL_NOT_READY, "capture");
    CHECK_FAILS(mtpool_destroy(other.pool), MTPOOL_NOT_READY, "capture");
    mtpool *host = MUST(mtpool_create("host", NULL));
    CHECK_OK(mtpool_free(host, MUST(mtpool_alloc(host, LARGE))));
    CHECK_OK(mtpool_trim(host, 0));
    CHECK_OK(mtpool_destroy(host));
    end(&queue);
    rig_alloc(&other, POOL_SIZE);
    CHECK_OK(mtpool_destroy(other.pool));
    rig_close(&rig);
}

static void calls_out_of_order_are_refused(void)
{
    struct rig rig = rig_open(NULL);
    struct rig other = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    CHECK_FAILS(mtpool_capture_end(queue.stream), MTPOOL_INVALID_ARGUMENT, "captur");
    CHECK_FAILS(mtpool_capture_begin(queue.stream, NULL), MTPOOL_INVALID_ARGUMENT, "");
    CHECK_FAILS(mtpool_capture_begin(queue_open(&other).stream, graph_pool),
                MTPOOL_INVALID_ARGUMENT, "pool");
    begin(&queue, graph_pool);
    CHECK_FAILS(mtpool_capture_begin(queue.stream, graph_pool), MTPOOL_INVALID_ARGUMENT, "captur");
    CHECK_FAILS(mtpool_graph_pool_destroy(graph_pool), MTPOOL_NOT_READY, "captur");
    CHECK_FAILS(mtpool_stream_detach(queue.stream), MTPOOL_NOT_READY, "captur");
    end(&queue);
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    rig_close(&other);
    rig_close(&rig);
}

TAP_MAIN(ON_GPUS(blocks_allocated_freed_or_recorded_in_a_capture_stay_with_it),
         ON_GPUS(graphs_that_share_a_graph_pool_share_its_memory),
         ON_GPUS(graph_pools_share_nothing), ON_GPUS(branches_of_one_capture_share_nothing),
         ON_GPUS(a_block_that_two_branches_use_serves_neither),
         ON_DEVICES(a_capture_gets_no_block_that_earlier_work_touches),
         ON_GPUS(a_destroyed_graph_pools_blocks_wait_for_the_last_replay),
         ON_DEVICES(a_destroyed_graph_pool_keeps_only_the_chunks_of_its_live_blocks),
         ON_DEVICES(queries_and_frees_on_a_pool_accept_the_blocks_of_its_graph_pools),
         ON_GPUS(an_output_serves_a_later_capture_once_its_readers_have_finished),
         ON_FENCES_ONLY(an_output_serves_a_later_capture_once_its_readers_have_finished),
         ON_DEVICES(a_block_that_two_graph_pools_use_is_kept_until_both_are_destroyed),
         ON_GPUS(an_output_serves_a_later_capture_without_a_synchronize),
         ON_GPUS(a_block_that_another_graph_pool_uses_does_not_hold_up_its_neighbours),
         ON_GPUS(the_peak_counts_blocks_and_not_the_chunks_around_them),
         ON_GPUS(a_capture_gets_what_the_pressure_callback_frees),
         ON_GPUS(a_direct_block_shares_its_chunk_with_no_other),
         ON_GPUS(a_graph_pools_chunks_keep_the_pools_alignment),
         ON_GPUS(an_aligned_block_needs_no_larger_chunk),
         ON_GPUS(a_new_graph_pool_follows_the_current_options),
         ON_GPUS(a_private_pool_can_have_graph_pools),
         ON_GPUS(a_graph_pool_keeps_its_blocks_with_cross_stream_reuse_off),
         ON_GPUS(a_limit_falls_below_a_graph_pool_only_once_it_is_destroyed),
         ON_GPUS(the_child_of_a_fork_leaves_a_graph_pools_memory_alone),
         ON_GPUS(no_pool_synchronizes_during_a_capture), ON_GPUS(calls_out_of_order_are_refused))
