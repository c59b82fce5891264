/* What only HIP has: fences that pass through streams of the pool's own. */
#include "devices/places.h"

static mtpool *pool;
static void *native;

/* Leaves work on the stream, and a freed block that waits for it. */
static mtpool_stream *attach_and_use(size_t size)
{
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, native));
    void *block = MUST(mtpool_alloc_async(stream, size));
    sim_launch(native, block, size);
    CHECK_OK(mtpool_free(pool, block));
    return stream;
}

static void open_pool(void)
{
    pool = MUST(mtpool_create("hip:0", "limit=64M,oom_wait=fences"));
    native = sim_stream_create(0);
}

static void streams_that_come_and_go_share_a_relay(void)
{
    open_pool();
    for (int round = 0; round < 50; round++) {
        native = sim_stream_create(0);
        CHECK_OK(mtpool_stream_detach(attach_and_use(MIB)));
        CHECK_OK(mtpool_trim(pool, 0));
    }
    CHECK_EQ(sim_calls(SIM_STREAM_CREATE), 1);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(sim_library_streams(), 0);
}

/* As the CCCL resource does with a stream that it was not told of. */
static void a_stalled_stream_keeps_its_relay_between_attachments(void)
{
    open_pool();
    sim_stream_hold(native);
    for (int round = 0; round < 50; round++)
        CHECK_OK(mtpool_stream_detach(attach_and_use(KIB)));
    CHECK_EQ(sim_calls(SIM_STREAM_CREATE), 1);
}

static void the_default_stream_needs_no_relay(void)
{
    open_pool();
    native = NULL;
    CHECK_OK(mtpool_stream_detach(attach_and_use(48 * MIB)));
    CHECK(!sim_is_busy(MUST(mtpool_alloc(pool, 48 * MIB)), 48 * MIB));
    CHECK_EQ(sim_calls(SIM_STREAM_CREATE), 0);
}

static void a_failure_at_any_step_gives_no_fence(void)
{
    static const struct {
        enum sim_call call;
        unsigned successes;
    } steps[] = {{SIM_EVENT_CREATE, 1},
                 {SIM_STREAM_CREATE, 0},
                 {SIM_STREAM_WAIT, 0},
                 {SIM_EVENT_RECORD, 0},
                 {SIM_EVENT_RECORD, 1}};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        open_pool();
        attach_and_use(48 * MIB);
        sim_fail(steps[i].call, steps[i].successes, ~0U, SIM_OUT_OF_MEMORY);
        CHECK_NULL(mtpool_alloc(pool, 48 * MIB), MTPOOL_DRIVER_ERROR, "hipErrorOutOfMemory");
        sim_fail(steps[i].call, 0, 0, SIM_OK);
        CHECK(!sim_is_busy(MUST(mtpool_alloc(pool, 48 * MIB)), 48 * MIB));
        CHECK_OK(mtpool_destroy(pool));
        CHECK_EQ(sim_live_events() + sim_library_streams(), 0);
    }
}

static void begin_capture(void)
{
    sim_capture_begin(native);
}

static void a_capture_may_begin_before_the_relay_waits(void)
{
    open_pool();
    mtpool_stream *stream = attach_and_use(48 * MIB);
    sim_before_next_wait(begin_capture);
    CHECK_STATUS(mtpool_stream_detach(stream), MTPOOL_NOT_READY);
    sim_graph_destroy(sim_capture_end(native));
    CHECK_OK(mtpool_stream_detach(stream));
    CHECK(!sim_is_busy(MUST(mtpool_alloc(pool, 48 * MIB)), 48 * MIB));
    CHECK(!sim_thread_is_disturbed());
}

TAP_MAIN(TAP_CASE(streams_that_come_and_go_share_a_relay),
         TAP_CASE(a_stalled_stream_keeps_its_relay_between_attachments),
         TAP_CASE(the_default_stream_needs_no_relay),
         TAP_CASE(a_failure_at_any_step_gives_no_fence),
         TAP_CASE(a_capture_may_begin_before_the_relay_waits))
