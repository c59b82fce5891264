#include "support/checks.h"
#include "support/fake_device.h"
#include "support/live_set.h"
#include "support/random.h"
#include "support/threads.h"

#include <mtpool/resource.h>

#include <string.h>

enum {
    STREAMS = 6
};

static struct fake_device *device;
static mtpool *pool;
static mtpool_workspace *workspace;
static struct fake_stream *natives[STREAMS];
static mtpool_stream *streams[STREAMS];

static void open_device(unsigned copies, bool cpu_access, const char *options)
{
    device = fake_device_create(
        (struct fake_features){.synchronize = true, .fences = true, .cpu_access = cpu_access});
    pool = fake_device_pool(device, options);
    workspace = MUST(mtpool_workspace_create(pool, copies));
    for (size_t i = 0; i < STREAMS; i++) {
        natives[i] = fake_stream_create(device);
        streams[i] = MUST(mtpool_stream_attach(pool, natives[i]));
    }
}

static void close_device(void)
{
    CHECK_OK(mtpool_workspace_destroy(workspace));
    CHECK_EQ(STATS_AT_REST(pool).allocated, 0);
    CHECK_OK(mtpool_destroy(pool));
    fake_device_destroy(device);
}

static void *acquire(mtpool_stream *stream, size_t size)
{
    void *buffer = MUST(mtpool_workspace_acquire(workspace, stream, size));
    CHECK_GE(mtpool_usable_size(pool, buffer), size);
    return buffer;
}

static void *release(void *buffer)
{
    CHECK_OK(mtpool_workspace_release(workspace, buffer));
    return buffer;
}

/* As an operator does: the kernel is still queued at the release. */
static void *run_operator(size_t stream, size_t size)
{
    void *buffer = acquire(streams[stream], size);
    CHECK(!fake_device_is_busy(device, buffer, size, natives[stream]));
    fake_stream_launch(natives[stream], buffer, size);
    return release(buffer);
}

static void copies_are_handed_out_in_turn(void)
{
    open_device(3, false, NULL);
    void *seen[9];
    for (size_t i = 0; i < COUNT_OF(seen); i++)
        seen[i] = run_operator(0, MIB);
    CHECK(seen[0] != seen[1] && seen[1] != seen[2] && seen[0] != seen[2]);
    for (size_t i = 3; i < COUNT_OF(seen); i++)
        CHECK_EQ(seen[i], seen[i - 3]);
    close_device();
}

static void a_buffer_only_grows(void)
{
    open_device(1, false, NULL);
    run_operator(0, KIB);
    void *grown = run_operator(0, 8 * MIB);
    CHECK_EQ(run_operator(0, 1), grown);
    CHECK_EQ(run_operator(0, 8 * MIB), grown);
    CHECK_EQ(STATS_AT_REST(pool).allocated, mtpool_usable_size(pool, grown));
    close_device();
}

/* Once max_alloc is lowered, any allocation would fail. */
static void a_warm_workspace_allocates_nothing(void)
{
    open_device(2, false, NULL);
    for (size_t i = 0; i < 8; i++)
        run_operator(i / 2 % 2, MIB);
    CHECK_OK(mtpool_configure(pool, "max_alloc=1K"));
    uint64_t calls = fake_device_calls(device, FAKE_ANY_CALL);
    uint64_t random = random_seed(0);
    for (size_t i = 0; i < 200; i++)
        run_operator(random_below(&random, 2), random_size(&random, 2 * KIB, MIB));
    CHECK_EQ(fake_device_calls(device, FAKE_ANY_CALL), calls);
    close_device();
}

static void extra_holders_get_ordinary_blocks(void)
{
    open_device(1, false, NULL);
    void *kept = acquire(NULL, MIB);
    size_t warm = STATS_AT_REST(pool).allocated;
    void *extra[] = {acquire(NULL, MIB), acquire(NULL, MIB)};
    CHECK(extra[0] != kept && extra[1] != kept && extra[0] != extra[1]);
    release(extra[0]);
    release(kept);
    release(extra[1]);
    CHECK_EQ(STATS_AT_REST(pool).allocated, warm);
    CHECK_EQ(acquire(NULL, 0), kept);
    release(kept);
    close_device();
}

static void a_stalled_streams_buffer_reaches_nobody_else(void)
{
    open_device(1, false, NULL);
    fake_stream_hold(natives[0]);
    run_operator(0, MIB);
    run_operator(1, MIB);
    run_operator(0, MIB);
    CHECK(!fake_device_is_busy(device, release(acquire(NULL, MIB)), MIB, NULL));
    fake_stream_release(natives[0]);
    close_device();
}

static void a_new_stream_with_an_old_handle_is_another_stream(void)
{
    open_device(1, false, NULL);
    void *first = run_operator(0, MIB);
    CHECK_OK(mtpool_stream_detach(streams[0]));
    fake_stream_destroy(natives[0]);
    fake_stream_recreate(natives[0]);
    CHECK(fake_device_is_busy(device, first, MIB, natives[0]));
    streams[0] = MUST(mtpool_stream_attach(pool, natives[0]));
    run_operator(0, MIB);
    close_device();
}

static void memory_that_the_cpu_writes_comes_idle(void)
{
    open_device(1, true, NULL);
    fake_stream_hold(natives[0]);
    run_operator(0, MIB);
    CHECK(!fake_device_is_busy(device, release(acquire(streams[0], MIB)), MIB, NULL));
    fake_stream_release(natives[0]);
    close_device();
}

static void set_capture(mtpool_graph_pool *graph_pool)
{
    if (graph_pool)
        CHECK_OK(mtpool_capture_begin(streams[0], graph_pool));
    fake_stream_set_capturing(natives[0], graph_pool != NULL);
    if (!graph_pool)
        CHECK_OK(mtpool_capture_end(streams[0]));
}

static void a_graph_never_gets_a_kept_buffer(void)
{
    open_device(1, false, NULL);
    void *kept = release(acquire(streams[0], MIB));
    set_capture(MUST(mtpool_graph_pool_create(pool)));
    CHECK_NE(release(acquire(streams[0], MIB)), kept);
    CHECK_NE(release(acquire(streams[1], MIB)), kept);
    set_capture(NULL);
    CHECK_EQ(release(acquire(streams[0], MIB)), kept);
    close_device();
}

static void a_buffer_released_in_a_capture_stays_with_the_graph(void)
{
    open_device(1, false, NULL);
    void *captured = acquire(streams[0], MIB);
    set_capture(MUST(mtpool_graph_pool_create(pool)));
    release(captured);
    set_capture(NULL);
    CHECK_NE(release(acquire(streams[0], MIB)), captured);
    close_device();
}

static void a_buffer_grows_into_its_own_room(void)
{
    open_device(1, false, "limit=64M");
    run_operator(0, 40 * MIB);
    run_operator(0, 60 * MIB);
    CHECK_NULL(mtpool_workspace_acquire(workspace, streams[0], 65 * MIB), MTPOOL_LIMIT_EXCEEDED,
               "limit");
    run_operator(0, 60 * MIB);
    close_device();
}

static void a_refused_size_leaves_the_workspace_warm(void)
{
    open_device(1, false, NULL);
    run_operator(0, MIB);
    size_t warm = STATS_AT_REST(pool).allocated;
    CHECK_NULL(mtpool_workspace_acquire(workspace, streams[0], SIZE_MAX), MTPOOL_LIMIT_EXCEEDED,
               "max_alloc");
    CHECK_EQ(STATS_AT_REST(pool).allocated, warm);
    CHECK_OK(mtpool_configure(pool, "max_alloc=1K"));
    run_operator(0, MIB);
    close_device();
}

static void a_bad_release_changes_nothing(void)
{
    open_device(1, false, NULL);
    char *kept = acquire(NULL, MIB);
    char *extra = acquire(NULL, MIB);
    void *foreign = MUST(mtpool_alloc(pool, MIB));
    release(kept);
    release(extra);
    release(NULL);
    size_t allocated = STATS_AT_REST(pool).allocated;

    void *bad[] = {kept, extra, foreign, kept + 1, (void *)UINTPTR_MAX};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_FAILS(mtpool_workspace_release(workspace, bad[i]), MTPOOL_BAD_POINTER,
                    "already released");
    CHECK_EQ(STATS_AT_REST(pool).allocated, allocated);
    CHECK_EQ(release(acquire(NULL, MIB)), kept);
    CHECK_OK(mtpool_free(pool, foreign));
    close_device();
}

static void bad_arguments_are_named(void)
{
    open_device(1, false, NULL);
    const mtpool_status invalid = MTPOOL_INVALID_ARGUMENT;
    CHECK_NULL(mtpool_workspace_create(NULL, 1), invalid, "pool is NULL");
    CHECK_NULL(mtpool_workspace_create(pool, 0), invalid, "copies, not 0");
    CHECK_NULL(mtpool_workspace_create(pool, UINT32_MAX), invalid, "copies");
    CHECK_NULL(mtpool_workspace_acquire(NULL, NULL, 1), invalid, "workspace is NULL");
    CHECK_FAILS(mtpool_workspace_release(NULL, pool), invalid, "workspace is NULL");
    CHECK_FAILS(mtpool_workspace_destroy(NULL), invalid, "workspace is NULL");

    mtpool *other = fake_device_pool(device, NULL);
    mtpool_stream *foreign = MUST(mtpool_stream_attach(other, natives[0]));
    CHECK_NULL(mtpool_workspace_acquire(workspace, foreign, 1), invalid, "not attached");
    CHECK_OK(mtpool_destroy(other));
    CHECK_OK(mtpool_stream_detach(streams[1]));
    CHECK_NULL(mtpool_workspace_acquire(workspace, streams[1], 1), invalid, "not attached");

    void *held = acquire(NULL, 1);
    CHECK_FAILS(mtpool_workspace_destroy(workspace), invalid, "still held");
    release(held);
    close_device();
}

static void workspaces_end_with_their_pool(void)
{
    open_device(1, false, NULL);
    acquire(streams[0], MIB);
    acquire(streams[0], MIB);
    MUST(mtpool_workspace_create(pool, 4));
    CHECK_OK(mtpool_destroy(pool));
    fake_device_destroy(device);
}

static void use_on_a_stream(void *held, size_t thread)
{
    uint64_t random = random_seed(thread);
    for (size_t i = 0; i < 3000; i++) {
        size_t size = random_size(&random, 256, 4 * MIB);
        void *buffer = acquire(streams[thread], size);
        live_set_add(held, buffer, size);
        CHECK(!fake_device_is_busy(device, buffer, size, natives[thread]));
        fake_stream_launch(natives[thread], buffer, size);
        live_set_remove(held, buffer);
        release(buffer);
        if (random_below(&random, 8) == 0)
            fake_stream_finish(natives[thread]);
    }
}

static void threads_and_streams_share_a_few_copies(void)
{
    open_device(3, false, NULL);
    struct live_set held = LIVE_SET_INIT;
    run_threads(STREAMS, use_on_a_stream, &held);
    close_device();
}

static void use_on_the_host(void *context, size_t thread)
{
    (void)context;
    uint64_t random = random_seed(thread);
    for (size_t i = 0; i < 100000; i++) {
        size_t size = random_size(&random, 16, 4 * KIB);
        unsigned char *buffer = MUST(mtpool_workspace_acquire(workspace, NULL, size));
        memset(buffer, (int)thread, size);
        CHECK(memcmp(buffer, buffer + 1, size - 1) == 0);
        CHECK_EQ(*(volatile unsigned char *)buffer, thread);
        release(buffer);
    }
}

static void a_host_buffer_has_one_holder_at_a_time(void)
{
    pool = MUST(mtpool_create("host", NULL));
    workspace = MUST(mtpool_workspace_create(pool, 2));
    run_threads(8, use_on_the_host, NULL);
    CHECK_OK(mtpool_workspace_destroy(workspace));
    CHECK_EQ(stats_of(pool).allocated, 0);
}

TAP_MAIN(TAP_CASE(copies_are_handed_out_in_turn), TAP_CASE(a_buffer_only_grows),
         TAP_CASE(a_warm_workspace_allocates_nothing), TAP_CASE(extra_holders_get_ordinary_blocks),
         TAP_CASE(a_stalled_streams_buffer_reaches_nobody_else),
         TAP_CASE(a_new_stream_with_an_old_handle_is_another_stream),
         TAP_CASE(memory_that_the_cpu_writes_comes_idle),
         TAP_CASE(a_graph_never_gets_a_kept_buffer),
         TAP_CASE(a_buffer_released_in_a_capture_stays_with_the_graph),
         TAP_CASE(a_buffer_grows_into_its_own_room),
         TAP_CASE(a_refused_size_leaves_the_workspace_warm),
         TAP_CASE(a_bad_release_changes_nothing), TAP_CASE(bad_arguments_are_named),
         TAP_CASE(workspaces_end_with_their_pool), TAP_CASE(threads_and_streams_share_a_few_copies),
         TAP_CASE(a_host_buffer_has_one_holder_at_a_time))
