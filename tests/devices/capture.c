/* A pool leaves graph captures intact: those it was told of, and where it can, the others too. The
 * simulated driver ends the case when one is ruined. */
#include "devices/places.h"

static const mtpool_request no_wait = {.struct_size = sizeof no_wait, .flags = MTPOOL_NO_WAIT};

static mtpool *pool;
static mtpool_stream *stream;
static void *native;

static void open_pool(const char *ending, const char *options)
{
    pool = MUST(mtpool_create(place_name(ending), options));
    native = sim_stream_create(0);
    stream = MUST(mtpool_stream_attach(pool, native));
}

static void *launch_on_new_block(size_t size)
{
    void *block = MUST(mtpool_alloc_async(stream, size));
    sim_launch(native, block, size);
    return block;
}

static void begin_native_capture(void)
{
    sim_capture_begin(native);
}

static void end_native_capture(void)
{
    sim_graph_destroy(sim_capture_end(native));
    CHECK(!sim_thread_is_disturbed());
}

static void a_pool_grows_during_a_capture(void)
{
    open_pool(":0", NULL);
    CHECK_OK(mtpool_free(pool, launch_on_new_block(MIB)));
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(pool));
    CHECK_OK(mtpool_capture_begin(stream, graph_pool));
    begin_native_capture();
    CHECK_OK(mtpool_free(pool, launch_on_new_block(200 * MIB)));
    CHECK_OK(mtpool_free_deferred(pool, MUST(mtpool_alloc(pool, 200 * MIB))));
    CHECK_STATUS(mtpool_trim(pool, 0), MTPOOL_NOT_READY);
    struct sim_graph *graph = sim_capture_end(native);
    CHECK_OK(mtpool_capture_end(stream));

    CHECK_OK(mtpool_trim(pool, 0));
    sim_graph_launch(graph, native);
    sim_graph_destroy(graph);
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_device_bytes(0), 0);
}

static void other_streams_are_fenced_during_a_capture(void)
{
    open_pool(":0", "limit=64M,oom_wait=fences");
    sim_capture_begin(sim_stream_create(0));
    CHECK_OK(mtpool_free(pool, launch_on_new_block(48 * MIB)));
    CHECK(!sim_is_busy(MUST(mtpool_alloc(pool, 48 * MIB)), 48 * MIB));
    CHECK(!sim_thread_is_disturbed());
}

static void an_undeclared_capture_postpones_detach(void)
{
    open_pool(":0", NULL);
    mtpool_stream *by_default = MUST(mtpool_stream_attach(pool, NULL));
    CHECK_OK(mtpool_free(pool, launch_on_new_block(MIB)));
    begin_native_capture();
    CHECK_STATUS(mtpool_stream_detach(stream), MTPOOL_NOT_READY);
    CHECK_STATUS(mtpool_stream_detach(by_default), MTPOOL_NOT_READY);
    end_native_capture();
    CHECK_OK(mtpool_stream_detach(stream));
    CHECK_OK(mtpool_stream_detach(by_default));
}

/* Its device cannot be asked for yet, and still a synchronize must cover it. */
static void a_capturing_stream_can_be_attached(void)
{
    pool = MUST(mtpool_create(place_name(":0"), NULL));
    native = sim_stream_create(1);
    begin_native_capture();
    stream = MUST(mtpool_stream_attach(pool, native));
    end_native_capture();
    launch_on_new_block(MIB);
    CHECK_OK(mtpool_destroy(pool));

    pool = MUST(mtpool_create(place_name(":0"), NULL));
    begin_native_capture();
    stream = MUST(mtpool_stream_attach(pool, native));
    CHECK_STATUS(mtpool_stream_detach(stream), MTPOOL_NOT_READY);
    end_native_capture();
    CHECK_OK(mtpool_stream_detach(stream));
}

/* As when a stream that is attached to two pools begins a capture that only one was told of. */
static void a_capture_may_begin_while_a_fence_is_recorded(void)
{
    open_pool("-pinned", "limit=64M");
    CHECK_OK(mtpool_free(pool, launch_on_new_block(48 * MIB)));
    sim_before_next_record(begin_native_capture);
    CHECK(!mtpool_alloc_with(pool, 48 * MIB, &no_wait));
    CHECK_STATUS(mtpool_last_status(), MTPOOL_NOT_READY);
    end_native_capture();
    CHECK(!sim_is_busy(MUST(mtpool_alloc(pool, 48 * MIB)), 48 * MIB));
}

/* A whole capture may have passed around the record, and then the event never finishes. */
static void a_captured_event_is_not_awaited(void)
{
    open_pool(":0", "limit=64M,oom_wait=fences");
    CHECK_OK(mtpool_free(pool, launch_on_new_block(48 * MIB)));
    sim_fail(SIM_EVENT_QUERY, 0, ~0U, SIM_CAPTURE_IN_THE_WAY);
    CHECK_NULL(mtpool_alloc(pool, 48 * MIB), MTPOOL_DRIVER_ERROR, "EventQuery");
    CHECK_OK(mtpool_configure(pool, "oom_wait=device"));
    CHECK(!sim_is_busy(MUST(mtpool_alloc(pool, 48 * MIB)), 48 * MIB));
}

static void the_default_stream_rests_once_a_capture_is_declared(void)
{
    open_pool(":0", NULL);
    mtpool_stream *by_default = MUST(mtpool_stream_attach(pool, NULL));
    CHECK_OK(mtpool_capture_begin(stream, MUST(mtpool_graph_pool_create(pool))));
    CHECK_OK(mtpool_free_async(by_default, MUST(mtpool_alloc_async(by_default, 48 * MIB))));
    sim_before_next_record(begin_native_capture);
    MUST(mtpool_alloc(pool, 100 * MIB));
    CHECK_FAILS(mtpool_stream_detach(by_default), MTPOOL_NOT_READY, "capture");

    sim_before_next_record(NULL);
    CHECK_OK(mtpool_capture_end(stream));
    CHECK_OK(mtpool_stream_detach(by_default));
}

static void a_fence_from_before_a_capture_is_polled_during_it(void)
{
    open_pool(":0", NULL);
    sim_stream_hold(native);
    CHECK_OK(mtpool_free(pool, launch_on_new_block(48 * MIB)));
    CHECK_OK(mtpool_capture_begin(stream, MUST(mtpool_graph_pool_create(pool))));
    begin_native_capture();
    size_t queries = sim_calls(SIM_EVENT_QUERY);
    launch_on_new_block(200 * MIB);
    CHECK_GE(sim_calls(SIM_EVENT_QUERY), queries + 1);
    end_native_capture();
}

static void nothing_waits_for_the_device_during_an_undeclared_capture(void)
{
    open_pool(":0", "limit=64M");
    CHECK_OK(mtpool_free(pool, launch_on_new_block(40 * MIB)));
    sim_capture_begin(strcmp(tap_variant(), "attached") == 0 ? native : sim_stream_create(0));
    CHECK_OK(mtpool_free_deferred(pool, MUST(mtpool_alloc(pool, 20 * MIB))));
    CHECK(!mtpool_alloc(pool, 60 * MIB));
    CHECK_STATUS(mtpool_last_status(), MTPOOL_NOT_READY);
    CHECK_STATUS(mtpool_trim(pool, 0), MTPOOL_NOT_READY);
    CHECK_EQ(sim_calls(SIM_SYNCHRONIZE), 0);
}

TAP_MAIN(TAP_VARIANT(nothing_waits_for_the_device_during_an_undeclared_capture, "attached"),
         TAP_VARIANT(nothing_waits_for_the_device_during_an_undeclared_capture, "unknown"),
         TAP_CASE(a_pool_grows_during_a_capture),
         TAP_CASE(other_streams_are_fenced_during_a_capture),
         TAP_CASE(an_undeclared_capture_postpones_detach),
         TAP_CASE(a_capturing_stream_can_be_attached),
         TAP_CASE(a_capture_may_begin_while_a_fence_is_recorded),
         TAP_CASE(a_captured_event_is_not_awaited),
         TAP_CASE(the_default_stream_rests_once_a_capture_is_declared),
         TAP_CASE(a_fence_from_before_a_capture_is_polled_during_it))
