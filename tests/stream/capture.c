/* Graph pools. A graph replays its addresses, so a test keeps them in a live set: whoever else gets
 * one of them overlaps it. */
#include "support/live_set.h"
#include "support/rig.h"
#include "support/threads.h"

#include <sched.h>
#include <stdatomic.h>

#define POOL_SIZE (8 * MIB)

static void begin(const struct lane *lane, mtpool_graph_pool *graph_pool)
{
    CHECK_OK(mtpool_capture_begin(lane->stream, graph_pool));
    fake_stream_set_capturing(lane->native, true);
}

static void end(const struct lane *lane)
{
    fake_stream_set_capturing(lane->native, false);
    CHECK_OK(mtpool_capture_end(lane->stream));
}

static void *captured_alloc(const struct lane *lane, size_t size)
{
    return MUST(mtpool_alloc_async(lane->stream, size));
}

/* Makes the blocks look busy to everyone, then takes all that the pool will give. */
static void check_kept(const struct lane *lane, void *const *blocks, size_t count, size_t size)
{
    const struct rig *rig = lane->rig;
    CHECK_OK(mtpool_trim(rig->pool, 0));
    struct fake_stream *replay = fake_stream_create(rig->device);
    fake_stream_hold(replay);
    for (size_t i = 0; i < count; i++)
        fake_stream_launch(replay, blocks[i], size);
    CHECK_LE(lane_exhaust(lane, size, MTPOOL_NO_WAIT), POOL_SIZE - count * size);
    CHECK_LE(rig_exhaust(rig, size, MTPOOL_NO_WAIT), POOL_SIZE - count * size);
    fake_stream_release(replay);
}

static void blocks_allocated_freed_or_recorded_in_a_capture_stay_with_it(void)
{
    for (SMALL_AND_LARGE(size)) {
        struct rig rig = rig_open("limit=8M");
        struct lane lane = lane_open(&rig);
        mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
        void *blocks[7] = {rig_alloc(&rig, size), rig_alloc(&rig, size), lane_alloc(&lane, size)};
        begin(&lane, graph_pool);
        for (size_t i = 3; i < COUNT_OF(blocks); i++)
            blocks[i] = captured_alloc(&lane, size);
        CHECK_OK(mtpool_free_async(lane.stream, blocks[0]));
        CHECK_OK(mtpool_record_use(lane.stream, blocks[1]));
        CHECK_OK(mtpool_free(rig.pool, blocks[2]));
        end(&lane);
        CHECK_OK(mtpool_free(rig.pool, blocks[1]));
        CHECK_OK(mtpool_free(rig.pool, blocks[3]));
        CHECK_OK(mtpool_free_idle(rig.pool, blocks[4]));
        CHECK_OK(mtpool_free_deferred(rig.pool, blocks[5]));
        CHECK_OK(mtpool_free_async(lane_open(&rig).stream, blocks[6]));
        CHECK_GE(STATS_AT_REST(rig.pool).pending, COUNT_OF(blocks) * size);
        check_kept(&lane, blocks, COUNT_OF(blocks), size);
        CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
        rig_check_all_available(&rig, size, 0);
        rig_close(&rig);
    }
}

static void graphs_that_share_a_graph_pool_share_its_memory(void)
{
    struct rig rig = rig_open(NULL);
    struct lane lanes[] = {lane_open(&rig), lane_open(&rig)};
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    size_t first = 0;
    for (size_t graph = 0; graph < 50; graph++) {
        const struct lane *lane = &lanes[graph % 2];
        begin(lane, graph_pool);
        for (int step = 0; step < 10; step++)
            for (SMALL_AND_LARGE(size))
                CHECK_OK(mtpool_free_async(lane->stream, captured_alloc(lane, size)));
        end(lane);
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
    struct lane lanes[] = {lane_open(&rig), lane_open(&rig), lane_open(&rig)};
    mtpool_graph_pool *common = MUST(mtpool_graph_pool_create(rig.pool));
    static struct live_set captured = LIVE_SET_INIT; /* never emptied, yet no leak */
    for (size_t i = 0; i < COUNT_OF(lanes); i++)
        begin(&lanes[i], same_graph_pool ? common : MUST(mtpool_graph_pool_create(rig.pool)));
    for (size_t i = 0; i < COUNT_OF(lanes); i++) {
        void *blocks[] = {captured_alloc(&lanes[i], SMALL), captured_alloc(&lanes[i], LARGE)};
        live_set_add(&captured, blocks[0], SMALL);
        live_set_add(&captured, blocks[1], LARGE);
        CHECK_OK(mtpool_free_async(lanes[i].stream, blocks[0]));
        CHECK_OK(mtpool_free_async(lanes[i].stream, blocks[1]));
        if (!same_graph_pool)
            end(&lanes[i]);
    }
    for (size_t i = 0; same_graph_pool && i < COUNT_OF(lanes); i++)
        end(&lanes[i]);
    rig_close(&rig);
}

static void graph_pools_share_nothing(void)
{
    check_never_shared(false);
}

/* Nothing orders them inside the graph. */
static void branches_of_one_capture_share_nothing(void)
{
    check_never_shared(true);
}

static void a_block_that_two_branches_use_serves_neither(void)
{
    struct rig rig = rig_open(NULL);
    struct lane lanes[] = {lane_open(&rig), lane_open(&rig)};
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    begin(&lanes[0], graph_pool);
    begin(&lanes[1], graph_pool);
    for (SMALL_AND_LARGE(size)) {
        void *block = captured_alloc(&lanes[0], size);
        CHECK_OK(mtpool_record_use(lanes[1].stream, block));
        CHECK_OK(mtpool_free(rig.pool, block));
        CHECK(captured_alloc(&lanes[0], size) != block);
        CHECK(captured_alloc(&lanes[1], size) != block);
    }
    end(&lanes[1]);
    end(&lanes[0]);
    rig_close(&rig);
}

/* The graph may be launched on any stream, so the capturing stream's order protects nothing. */
static void a_capture_gets_no_block_that_earlier_work_touches(void)
{
    struct rig rig = rig_open(NULL);
    struct lane lane = lane_open(&rig);
    fake_stream_hold(lane.native);
    for (SMALL_AND_LARGE(size))
        for (int round = 0; round < 100; round++)
            CHECK_OK(mtpool_free(rig.pool, lane_alloc(&lane, size)));
    begin(&lane, MUST(mtpool_graph_pool_create(rig.pool)));
    for (SMALL_AND_LARGE(size))
        CHECK(!fake_device_is_busy(rig.device, captured_alloc(&lane, size), size, NULL));
    end(&lane);
    fake_stream_release(lane.native);
    rig_close(&rig);
}

static void a_destroyed_graph_pools_blocks_wait_for_the_last_replay(void)
{
    struct rig rig = rig_open("limit=8M");
    struct lane lane = lane_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    begin(&lane, graph_pool);
    void *output = captured_alloc(&lane, POOL_SIZE / 2);
    void *scratch = captured_alloc(&lane, POOL_SIZE / 2);
    CHECK_OK(mtpool_free(rig.pool, scratch));
    end(&lane);
    lane_close(&lane);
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
    struct lane lane = lane_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    begin(&lane, graph_pool);
    void *output = captured_alloc(&lane, SMALL);
    CHECK_OK(mtpool_free(rig.pool, captured_alloc(&lane, POOL_SIZE / 2)));
    end(&lane);
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_LE(STATS_AT_REST(rig.pool).reserved, GRANULE);
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, SMALL);
    CHECK_OK(mtpool_free_idle(rig.pool, output));
    rig_check_all_available(&rig, LARGE, 0);
    rig_close(&rig);
}

static void add_allocated_bytes(void *total, const mtpool_extent *extent)
{
    *(size_t *)total += extent->state == MTPOOL_EXTENT_ALLOCATED ? extent->size : 0;
}

/* The first block of a graph pool starts at the same address as the chunk that holds it. */
static void the_parent_answers_for_the_blocks_of_a_graph_pool(void)
{
    struct rig rig = rig_open(NULL);
    struct lane lane = lane_open(&rig);
    begin(&lane, MUST(mtpool_graph_pool_create(rig.pool)));
    char *blocks[] = {captured_alloc(&lane, SMALL), captured_alloc(&lane, SMALL)};
    end(&lane);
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
        CHECK_FAILS(mtpool_record_use(lane.stream, blocks[i]), MTPOOL_BAD_POINTER, "no live block");
    }
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 0);
    rig_close(&rig);
}

static void *alloc_in_new_capture(const struct lane *lane, mtpool_graph_pool *graph_pool,
                                  size_t size)
{
    begin(lane, graph_pool);
    void *block = captured_alloc(lane, size);
    end(lane);
    return block;
}

static void an_output_serves_a_later_capture_once_its_readers_have_finished(void)
{
    const size_t size = 64 * MIB; /* enough to be worth a synchronize */
    struct rig rig = rig_open("oom_wait=none");
    struct lane lane = lane_open(&rig);
    struct lane reader = lane_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    void *output = alloc_in_new_capture(&lane, graph_pool, size);
    fake_stream_hold(reader.native);
    fake_stream_launch(reader.native, output, size);
    CHECK_OK(mtpool_record_use(reader.stream, output));
    CHECK_OK(mtpool_free(rig.pool, output));
    CHECK(alloc_in_new_capture(&lane, graph_pool, size) != output);
    fake_stream_release(reader.native);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK(alloc_in_new_capture(&lane, graph_pool, size) == output);
    rig_close(&rig);
}

static void a_block_that_another_graph_pool_uses_outlasts_its_own(void)
{
    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        struct rig rig = rig_open("limit=8M");
        struct lane lane = lane_open(&rig);
        mtpool_graph_pool *producer = MUST(mtpool_graph_pool_create(rig.pool));
        mtpool_graph_pool *consumer = MUST(mtpool_graph_pool_create(rig.pool));
        void *block = alloc_in_new_capture(&lane, producer, LARGE);
        begin(&lane, consumer);
        CHECK_OK(is_recorded ? mtpool_record_use(lane.stream, block)
                             : mtpool_free(rig.pool, block));
        end(&lane);
        if (is_recorded)
            CHECK_OK(mtpool_free(rig.pool, block));
        CHECK_OK(mtpool_trim(rig.pool, 0));
        void *later = alloc_in_new_capture(&lane, producer, LARGE);
        CHECK(later != block);
        CHECK_OK(mtpool_free(rig.pool, later));
        CHECK_OK(mtpool_graph_pool_destroy(producer));
        check_kept(&lane, &block, 1, LARGE);
        CHECK_OK(mtpool_graph_pool_destroy(consumer));
        rig_check_all_available(&rig, LARGE, 0);
        rig_close(&rig);
    }
}

struct handover {
    struct rig rig;
    _Atomic(void *) output;
};

enum {
    HANDOVERS = 2000
};

/* Each graph pool's output is freed by a second thread, while the first destroys that graph pool
 * and captures into the next. */
static void capture_or_free_output(void *context, size_t index)
{
    struct handover *handover = context;
    mtpool *pool = handover->rig.pool;
    struct lane lane = lane_open(&handover->rig);
    for (int round = 0; index == 1 && round < HANDOVERS; round++) {
        void *output;
        while (!(output = atomic_exchange(&handover->output, NULL)))
            sched_yield();
        CHECK_OK(mtpool_free_idle(pool, output));
    }
    for (int round = 0; index == 0 && round < HANDOVERS; round++) {
        mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(pool));
        void *output = alloc_in_new_capture(&lane, graph_pool, SMALL);
        for (void *none = NULL; !atomic_compare_exchange_strong(&handover->output, &none, output);
             none = NULL)
            sched_yield();
        CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    }
}

static void graph_pools_end_amid_frees(void)
{
    struct handover handover = {.rig = rig_open(NULL)};
    run_threads(2, capture_or_free_output, &handover);
    CHECK_OK(mtpool_trim(handover.rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(handover.rig.pool).reserved, 0);
    CHECK_LE(stats_of(handover.rig.pool).metadata, 8 * MIB);
    rig_close(&handover.rig);
}

static void no_pool_synchronizes_during_a_capture(void)
{
    struct rig rig = rig_open(NULL);
    struct rig other = rig;
    other.pool = fake_device_pool(rig.device, "limit=8M");
    struct lane lane = lane_open(&rig);
    void *block = rig_alloc(&other, POOL_SIZE);
    begin(&lane, MUST(mtpool_graph_pool_create(rig.pool)));
    CHECK_OK(mtpool_free_deferred(other.pool, block));
    CHECK_NULL(mtpool_alloc(other.pool, LARGE), MTPOOL_NOT_READY, "capture");
    CHECK_FAILS(mtpool_trim(other.pool, 0), MTPOOL_NOT_READY, "capture");
    CHECK_FAILS(mtpool_destroy(other.pool), MTPOOL_NOT_READY, "capture");
    mtpool *host = MUST(mtpool_create("host", NULL));
    CHECK_OK(mtpool_free(host, MUST(mtpool_alloc(host, LARGE))));
    CHECK_OK(mtpool_trim(host, 0));
    CHECK_OK(mtpool_destroy(host));
    end(&lane);
    rig_alloc(&other, POOL_SIZE);
    CHECK_OK(mtpool_destroy(other.pool));
    rig_close(&rig);
}

static atomic_bool done;

static void capture_or_trim(void *context, size_t index)
{
    const struct rig *rig = context;
    struct lane lane = lane_open(rig);
    for (int round = 0; index == 0 && round < 1000; round++) {
        mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig->pool));
        begin(&lane, graph_pool);
        CHECK_OK(mtpool_free(rig->pool, captured_alloc(&lane, round % 2 ? SMALL : LARGE)));
        end(&lane);
        CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    }
    if (index == 0)
        done = true;
    while (!done) {
        CHECK_OK(mtpool_free_deferred(rig->pool, lane_alloc(&lane, LARGE)));
        mtpool_status status = mtpool_trim(rig->pool, 0);
        CHECK(status == MTPOOL_OK || status == MTPOOL_NOT_READY);
    }
}

static void captures_begin_amid_trims(void)
{
    struct rig rig = rig_open(NULL);
    run_threads(3, capture_or_trim, &rig);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

static void calls_out_of_order_are_refused(void)
{
    struct rig rig = rig_open(NULL);
    struct rig other = rig_open(NULL);
    struct lane lane = lane_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    CHECK_FAILS(mtpool_capture_end(lane.stream), MTPOOL_INVALID_ARGUMENT, "captur");
    CHECK_FAILS(mtpool_capture_begin(lane.stream, NULL), MTPOOL_INVALID_ARGUMENT, "");
    CHECK_FAILS(mtpool_capture_begin(lane_open(&other).stream, graph_pool), MTPOOL_INVALID_ARGUMENT,
                "pool");
    begin(&lane, graph_pool);
    CHECK_FAILS(mtpool_capture_begin(lane.stream, graph_pool), MTPOOL_INVALID_ARGUMENT, "captur");
    CHECK_FAILS(mtpool_graph_pool_destroy(graph_pool), MTPOOL_NOT_READY, "captur");
    CHECK_FAILS(mtpool_stream_detach(lane.stream), MTPOOL_NOT_READY, "captur");
    end(&lane);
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
         ON_DEVICES(the_parent_answers_for_the_blocks_of_a_graph_pool),
         ON_GPUS(an_output_serves_a_later_capture_once_its_readers_have_finished),
         ON_FENCES_ONLY(an_output_serves_a_later_capture_once_its_readers_have_finished),
         ON_DEVICES(a_block_that_another_graph_pool_uses_outlasts_its_own),
         ON_GPUS(graph_pools_end_amid_frees), ON_GPUS(no_pool_synchronizes_during_a_capture),
         ON_GPUS(captures_begin_amid_trims), ON_GPUS(calls_out_of_order_are_refused))
