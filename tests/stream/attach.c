/* A stream's life in a pool. */
#include "support/rig.h"
#include "support/threads.h"

static void attaching_is_counted(void)
{
    struct rig rig = rig_open(NULL);
    struct lane lane = lane_open(&rig);
    CHECK(lane_open(&rig).stream != lane.stream);
    CHECK(mtpool_stream_attach(rig.pool, lane.native) == lane.stream);
    CHECK_OK(mtpool_stream_detach(lane.stream));
    CHECK_OK(mtpool_free_async(lane.stream, lane_alloc(&lane, SMALL)));
    lane_close(&lane);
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
    struct lane lane = lane_open(&rig);
    mtpool *other = fake_device_pool(rig.device, NULL);
    mtpool_stream *others_view = MUST(mtpool_stream_attach(other, lane.native));
    CHECK(others_view != lane.stream);
    CHECK_NULL(mtpool_alloc_with(rig.pool, 1, REQUEST(.stream = others_view)),
               MTPOOL_INVALID_ARGUMENT, "stream");
    void *block = lane_alloc(&lane, SMALL);
    CHECK_FAILS(mtpool_free_async(others_view, block), MTPOOL_BAD_POINTER, "");
    CHECK_FAILS(mtpool_record_use(others_view, block), MTPOOL_BAD_POINTER, "");
    CHECK_OK(mtpool_destroy(other));
    rig_close(&rig);
}

static void live_blocks_outlast_the_detach_and_wait_for_its_fence(void)
{
    for (SMALL_AND_LARGE(size)) {
        struct rig rig = rig_open("limit=4M");
        struct lane lane = lane_open(&rig);
        CHECK_OK(mtpool_free(rig.pool, lane_alloc(&lane, size)));
        void *allocated = lane_alloc(&lane, size);
        void *recorded = rig_alloc(&rig, size);
        CHECK_OK(mtpool_record_use(lane.stream, recorded));
        fake_stream_launch(lane.native, recorded, size);
        CHECK_OK(mtpool_free(rig.pool, lane_alloc(&lane, size)));
        lane_close(&lane);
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
        struct lane lane = lane_open(&rig);
        void *survivor = lane_alloc(&lane, size);
        CHECK_OK(mtpool_free(rig.pool, lane_alloc(&lane, size)));
        lane_close(&lane);
        fake_stream_recreate(lane.native);
        lane.stream = MUST(mtpool_stream_attach(rig.pool, lane.native));
        CHECK_OK(mtpool_free(rig.pool, survivor));
        lane_check_all_available(&lane, size, 0);
        rig_close(&rig);
    }
}

static void use_lane(void *context, size_t index)
{
    (void)index;
    const struct lane *lane = context;
    for (SMALL_AND_LARGE(size))
        for (int round = 0; round < 100; round++)
            CHECK_OK(mtpool_free_async(lane->stream, lane_alloc(lane, size)));
}

static void the_last_detach_drains_sleeping_threads(void)
{
    struct rig rig = rig_open("limit=4M");
    struct lane lane = lane_open(&rig);
    struct sleeper *sleeper = sleeper_start(use_lane, &lane);
    sleeper_await(sleeper);
    lane_close(&lane);
    rig_alloc(&rig, 4 * MIB);
    sleeper_join(sleeper);
    rig_close(&rig);
}

static void a_detach_that_cannot_fence_leaves_the_stream_attached(void)
{
    struct rig rig = rig_open(NULL);
    struct lane lane = lane_open(&rig);
    use_lane(&lane, 0);
    fake_stream_set_capturing(lane.native, true);
    CHECK_FAILS(mtpool_stream_detach(lane.stream), MTPOOL_NOT_READY, "");
    fake_stream_set_capturing(lane.native, false);
    use_lane(&lane, 0);
    lane_close(&lane);
    rig_close(&rig);
}

static void attach_the_same(void *context, size_t index)
{
    (void)index;
    struct lane lane = *(struct lane *)context;
    for (int round = 0; round < 500; round++) {
        lane.stream = MUST(mtpool_stream_attach(lane.rig->pool, lane.native));
        void *block = lane_alloc(&lane, round % 2 ? SMALL : LARGE);
        CHECK_OK(mtpool_stream_detach(lane.stream));
        CHECK_OK(mtpool_free(lane.rig->pool, block));
        if (round % 8 == 0)
            fake_stream_finish(lane.native);
    }
}

static void attach_races_the_last_detach(void)
{
    struct rig rig = rig_open(NULL);
    struct lane lane = {&rig, fake_stream_create(rig.device), NULL};
    run_threads(3, attach_the_same, &lane);
    fake_stream_destroy(lane.native);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

static void ten_thousand_streams_come_and_go(void)
{
    struct rig rig = rig_open(NULL);
    mtpool_stats early = {0};
    for (int round = 0; round < 10000; round++) {
        struct lane lane = lane_open(&rig);
        void *survivor = lane_alloc(&lane, round % 2 ? SMALL : LARGE);
        CHECK_OK(mtpool_free(rig.pool, lane_alloc(&lane, SMALL)));
        fake_stream_finish(lane.native);
        lane_close(&lane);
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
    static struct lane lanes[1000];
    struct rig rig = rig_open(NULL);
    for (size_t i = 0; i < COUNT_OF(lanes); i++)
        lanes[i] = lane_open(&rig);
    for (int round = 0; round < 2; round++)
        for (size_t i = 0; i < COUNT_OF(lanes); i++)
            CHECK_OK(mtpool_free(rig.pool, lane_alloc(&lanes[i], SMALL)));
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
