/* What differs on hardware from a device that answers at once and never fails. */
#include "devices/places.h"

static mtpool *pool;
static mtpool_stream *stream;
static void *native;

static void open_pool(const char *options)
{
    sim_machine()->event_latency = 4;
    pool = MUST(mtpool_create("cuda", options));
    native = sim_stream_create(0);
    stream = MUST(mtpool_stream_attach(pool, native));
}

static void *launch_on_new_block(size_t size)
{
    void *block = MUST(mtpool_alloc_async(stream, size));
    sim_launch(native, block, size);
    return block;
}

static void an_idle_stream_serves_others_before_the_pool_grows(void)
{
    open_pool(NULL);
    CHECK_OK(mtpool_free(pool, launch_on_new_block(200 * MIB)));
    sim_stream_release(native);
    size_t held = sim_device_bytes(0);
    MUST(mtpool_alloc(pool, 200 * MIB));
    CHECK_EQ(sim_device_bytes(0), held);
}

/* Recording blocks when a stream's queue is full, and Ascend has only so many events. */
static void a_stalled_stream_gathers_few_events(void)
{
    open_pool(NULL);
    mtpool_stream *other = MUST(mtpool_stream_attach(pool, sim_stream_create(0)));
    sim_stream_hold(native);
    for (int round = 0; round < 4000; round++) {
        void *block = MUST(mtpool_alloc_async(other, 32 * KIB));
        sim_launch(native, block, 32 * KIB);
        CHECK_OK(mtpool_free_async(stream, block));
    }
    CHECK_LE(sim_live_events(), 4000 / 16);

    size_t held = sim_device_bytes(0);
    sim_stream_release(native);
    for (int round = 0; round < 4000; round++)
        MUST(mtpool_alloc_async(other, 32 * KIB));
    CHECK_LE(sim_device_bytes(0), held + held / 4);
}

/* A destructor destroys the stream whatever detach answers. */
static void a_stream_of_a_lost_device_is_not_used_after_detach(void)
{
    open_pool(NULL);
    CHECK_OK(mtpool_free(pool, launch_on_new_block(48 * MIB)));
    sim_fail(SIM_EVENT_RECORD, 0, 1, SIM_DEVICE_LOST);
    mtpool_stream_detach(stream);
    sim_stream_destroy(native);
    CHECK(!sim_is_busy(MUST(mtpool_alloc(pool, 48 * MIB)), 48 * MIB));
}

/* The block waits for its stream, and only then for the whole device. */
static void free_a_block_of_an_ended_graph(void)
{
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(pool));
    CHECK_OK(mtpool_capture_begin(stream, graph_pool));
    void *block = MUST(mtpool_alloc_async(stream, 48 * MIB));
    CHECK_OK(mtpool_capture_end(stream));
    sim_launch(native, block, 48 * MIB);
    CHECK_OK(mtpool_free(pool, block));
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
}

static void one_trim_returns_the_blocks_of_an_ended_graph(void)
{
    open_pool(NULL);
    free_a_block_of_an_ended_graph();
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_device_bytes(0), 0);
}

static void the_blocks_of_an_ended_graph_prevent_running_out(void)
{
    sim_machine()->driver_version = 11080;
    open_pool("limit=64M");
    free_a_block_of_an_ended_graph();
    MUST(mtpool_alloc(pool, 48 * MIB));
}

static void a_capture_reuses_what_the_default_stream_freed_before_it(void)
{
    open_pool("limit=64M");
    mtpool_stream *by_default = MUST(mtpool_stream_attach(pool, NULL));
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc_async(by_default, 48 * MIB))));
    CHECK_OK(mtpool_capture_begin(stream, MUST(mtpool_graph_pool_create(pool))));
    sim_capture_begin(native);
    launch_on_new_block(48 * MIB);
}

TAP_MAIN(TAP_CASE(an_idle_stream_serves_others_before_the_pool_grows),
         TAP_CASE(a_stalled_stream_gathers_few_events),
         TAP_CASE(a_stream_of_a_lost_device_is_not_used_after_detach),
         TAP_CASE(one_trim_returns_the_blocks_of_an_ended_graph),
         TAP_CASE(the_blocks_of_an_ended_graph_prevent_running_out),
         TAP_CASE(a_capture_reuses_what_the_default_stream_freed_before_it))
