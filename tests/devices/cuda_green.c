/* CUDA's green contexts: shares of a device, with streams of their own, inside the primary context.
 */
#include "devices/places.h"
#include "support/threads.h"

static const mtpool_request no_wait = {.struct_size = sizeof no_wait, .flags = MTPOOL_NO_WAIT};

static mtpool *pool;

static void open_pool(const char *place)
{
    sim_machine()->green_streams_refuse_events = strcmp(tap_variant(), "refusing") == 0;
    pool = MUST(mtpool_create(place, "limit=64M,oom_wait=fences"));
}

static void free_a_busy_block(mtpool_stream *stream, void *native)
{
    void *block = MUST(mtpool_alloc_async(stream, 48 * MIB));
    sim_launch(native, block, 48 * MIB);
    CHECK_OK(mtpool_free(pool, block));
}

static void take_the_block(void *unused, size_t index)
{
    (void)unused;
    (void)index;
    CHECK(!sim_is_busy(MUST(mtpool_alloc(pool, 48 * MIB)), 48 * MIB));
    CHECK_EQ(sim_calls(SIM_SYNCHRONIZE), 0);
    CHECK(!sim_thread_is_disturbed());
}

static void attach_and_use(void *native, size_t index)
{
    (void)index;
    free_a_busy_block(MUST(mtpool_stream_attach(pool, native)), native);
}

static void a_green_stream_is_fenced_from_other_threads(void)
{
    open_pool("cuda:0");
    sim_set_green_context(0);
    run_threads(1, attach_and_use, sim_stream_create_green(0));
    run_threads(1, take_the_block, NULL);
}

static void a_green_stream_waits_for_no_other(void)
{
    open_pool("cuda:0");
    void *stalled = sim_stream_create(0);
    sim_stream_hold(stalled);
    sim_launch(stalled, MUST(mtpool_alloc(MUST(mtpool_get("cuda:0")), KIB)), KIB);
    attach_and_use(sim_stream_create_green(0), 0);
    take_the_block(NULL, 0);
}

static void a_trim_waits_for_a_green_stream_of_a_peer(void)
{
    open_pool("cuda:0");
    attach_and_use(sim_stream_create_green(1), 0);
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_device_bytes(0), 0);
}

static void no_device_fence_stands_in_during_a_capture(void)
{
    open_pool("cuda:0");
    void *green = sim_stream_create_green(0);
    void *captured = sim_stream_create(0);
    mtpool_stream *capturing = MUST(mtpool_stream_attach(pool, captured));
    CHECK_OK(mtpool_capture_begin(capturing, MUST(mtpool_graph_pool_create(pool))));
    sim_capture_begin(captured);
    attach_and_use(green, 0);
    CHECK(!mtpool_alloc_with(pool, 48 * MIB, &no_wait));
    CHECK_STATUS(mtpool_last_status(), MTPOOL_NOT_READY);
    sim_graph_destroy(sim_capture_end(captured));
    CHECK_OK(mtpool_capture_end(capturing));
    take_the_block(NULL, 0);
}

static void a_driver_without_device_fences_refuses_it(void)
{
    sim_machine()->driver_version = 12040;
    open_pool("cuda:0");
    CHECK_NULL(mtpool_stream_attach(pool, sim_stream_create_green(0)), MTPOOL_INVALID_ARGUMENT,
               "primary context");
}

static void the_default_stream_attached_in_a_green_context(void)
{
    open_pool(tap_variant());
    sim_set_green_context(0);
    attach_and_use(NULL, 0);
    run_threads(1, take_the_block, NULL);
}

static void the_default_stream_fenced_in_a_green_context(void)
{
    open_pool("cuda:0");
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, NULL));
    sim_set_green_context(0);
    free_a_busy_block(stream, NULL);
    take_the_block(NULL, 0);
}

static void the_default_stream_once_a_green_stream_was_attached(void)
{
    open_pool("cuda:0");
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, NULL));
    MUST(mtpool_stream_attach(pool, sim_stream_create_green(0)));
    sim_set_green_context(0);
    free_a_busy_block(stream, NULL);
    run_threads(1, take_the_block, NULL);
}

static void the_default_stream_of_the_primary_context_waits_for_no_other(void)
{
    open_pool("cuda:0");
    sim_set_device(0);
    void *stalled = sim_stream_create(0);
    sim_stream_hold(stalled);
    sim_launch(stalled, MUST(mtpool_alloc(MUST(mtpool_get("cuda:0")), KIB)), KIB);
    attach_and_use(NULL, 0);
    take_the_block(NULL, 0);
}

static void the_default_stream_used_in_a_green_context_that_was_never_shown(void)
{
    open_pool(tap_variant());
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, NULL));
    sim_set_green_context(0);
    free_a_busy_block(stream, NULL);
    run_threads(1, take_the_block, NULL);
}

TAP_MAIN(TAP_VARIANT(the_default_stream_used_in_a_green_context_that_was_never_shown, "cuda:0"),
         TAP_VARIANT(the_default_stream_used_in_a_green_context_that_was_never_shown,
                     "cuda-pinned"),
         TAP_CASE(a_green_stream_is_fenced_from_other_threads),
         TAP_VARIANT(a_green_stream_is_fenced_from_other_threads, "refusing"),
         TAP_CASE(a_green_stream_waits_for_no_other),
         TAP_CASE(a_trim_waits_for_a_green_stream_of_a_peer),
         TAP_VARIANT(no_device_fence_stands_in_during_a_capture, "refusing"),
         TAP_CASE(a_driver_without_device_fences_refuses_it),
         TAP_VARIANT(the_default_stream_attached_in_a_green_context, "cuda:0"),
         TAP_VARIANT(the_default_stream_attached_in_a_green_context, "cuda-pinned"),
         TAP_CASE(the_default_stream_fenced_in_a_green_context),
         TAP_CASE(the_default_stream_once_a_green_stream_was_attached),
         TAP_CASE(the_default_stream_of_the_primary_context_waits_for_no_other))
