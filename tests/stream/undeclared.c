/* The pool finds a capture that it was not told about by asking the back end about each stream.
 * These cases stall another thread in the back end meanwhile. */
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>

static struct rig rig;
static struct queue queue;
static atomic_bool is_capturing, stalls_in_query, is_stalled;

static void stall(void)
{
    for (is_stalled = true; is_stalled;)
        sleep_ms(1);
}

static int stream_is_capturing(void *context, void *native)
{
    (void)context;
    if (native == queue.native && atomic_exchange(&stalls_in_query, false))
        stall();
    return native == queue.native && is_capturing;
}

static void open_pool(void)
{
    static mtpool_backend backend;
    rig.device = fake_device_create((struct fake_features){.synchronize = true, .fences = true});
    backend = *fake_device_backend(rig.device);
    backend.stream_is_capturing = stream_is_capturing;
    rig.pool = MUST(mtpool_create_custom(&backend, rig.device, "limit=8M,growth=0"));
    queue = queue_open(&rig);
}

static void stall_in_first_fence(void *context, enum fake_call call)
{
    (void)context;
    if (call == FAKE_FENCE_RECORD && !atomic_exchange(&is_capturing, true))
        stall();
}

static void detach(void *context, size_t index)
{
    (void)context, (void)index;
    CHECK_OK(mtpool_stream_detach(queue.stream));
}

static void allocate(void *context, size_t index)
{
    (void)context, (void)index;
    mtpool_alloc(rig.pool, 2 * MIB);
}

static void a_capture_is_found_while_its_streams_lock_is_held(void)
{
    open_pool();
    void *block = rig_alloc(&rig, 5 * MIB);
    CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, 2 * MIB)));
    fake_device_observe(rig.device, stall_in_first_fence, NULL);
    struct sleeper *holder = sleeper_start(allocate, NULL);
    CHECK_EVENTUALLY(is_stalled);
    CHECK_OK(mtpool_free_deferred(rig.pool, block));
    CHECK_NULL(mtpool_alloc(rig.pool, 5 * MIB), MTPOOL_NOT_READY, "capture");
    CHECK_EQ(fake_device_calls(rig.device, FAKE_SYNCHRONIZE), 0);
    is_stalled = false;
    sleeper_join(holder);
}

static void trim(void *context, size_t index)
{
    (void)context, (void)index;
    CHECK_OK(mtpool_trim(rig.pool, 0));
}

/* The program may destroy the stream as soon as the detach returns. */
static void a_detach_waits_for_a_query_about_its_stream(void)
{
    open_pool();
    CHECK_OK(mtpool_free_deferred(rig.pool, rig_alloc(&rig, 2 * MIB)));
    stalls_in_query = true;
    struct sleeper *trimmer = sleeper_start(trim, NULL);
    CHECK_EVENTUALLY(is_stalled);
    struct sleeper *detacher = sleeper_start(detach, NULL);
    sleep_ms(100);
    CHECK(!sleeper_is_asleep(detacher));
    is_stalled = false;
    sleeper_join(detacher);
    sleeper_join(trimmer);
}

TAP_MAIN(TAP_CASE(a_capture_is_found_while_its_streams_lock_is_held),
         TAP_CASE(a_detach_waits_for_a_query_about_its_stream))
