#include "churn.h"

#include "process.h"
#include "random.h"
#include "threads.h"
#include "tool/workload.h"

enum {
    MOST_SANITIZED_STEPS = 600,
    MOST_LAUNCHES_PER_GRAPH = 8
};

/* ---- The fake device, for the stress driver ---- */

static void *create_stream(void *device, size_t number)
{
    (void)number;
    return fake_stream_create(device);
}

static void destroy_stream(void *stream)
{
    fake_stream_destroy(stream);
}

/* The fake device lets streams work on a block at the same time, which asks more of the pool. */
static void launch(void *stream, const void *block, size_t size, void *previous)
{
    (void)previous;
    fake_stream_launch(stream, block, size);
}

static void wait_for(void *stream, void *earlier)
{
    fake_stream_wait(stream, earlier);
}

static void finish(void *stream)
{
    fake_stream_finish(stream);
}

static bool is_busy_for_stream(void *device, const void *block, size_t size, void *stream)
{
    return fake_device_is_busy(device, block, size, stream);
}

static bool is_busy_for_cpu(void *device, const void *block, size_t size, void *stream)
{
    (void)stream;
    return fake_device_is_busy(device, block, size, NULL);
}

struct graph {
    size_t count;
    const void *blocks[MOST_LAUNCHES_PER_GRAPH];
    size_t sizes[MOST_LAUNCHES_PER_GRAPH];
};

static void *begin_capture(void *stream)
{
    fake_stream_set_capturing(stream, true);
    return MUST(calloc(1, sizeof(struct graph)));
}

static void capture_launch(void *capture, void *stream, const void *block, size_t size)
{
    (void)stream;
    struct graph *graph = capture;
    CHECK(graph->count < MOST_LAUNCHES_PER_GRAPH);
    graph->blocks[graph->count] = block;
    graph->sizes[graph->count++] = size;
}

static void *end_capture(void *capture, void *stream)
{
    fake_stream_set_capturing(stream, false);
    return capture;
}

static void replay(void *captured, void *stream)
{
    const struct graph *graph = captured;
    for (size_t i = 0; i < graph->count; i++)
        fake_stream_launch(stream, graph->blocks[i], graph->sizes[i]);
}

static struct workload_device device_of(const struct rig *rig)
{
    if (!rig->features.fences && !rig->features.synchronize)
        return (struct workload_device){0};
    return (struct workload_device){
        .create_stream = create_stream,
        .destroy_stream = destroy_stream,
        .launch = launch,
        .wait = wait_for,
        .finish = finish,
        .is_busy = rig->features.cpu_access ? is_busy_for_cpu : is_busy_for_stream,
        .begin_capture = begin_capture,
        .capture_launch = capture_launch,
        .end_capture = end_capture,
        .replay = replay,
        .destroy_graph = free,
        .lacks_deferred_free = !rig->features.synchronize,
    };
}

/* ---- Running it ---- */

void check_no_error(const struct workload *workload)
{
    if (workload_first_error(workload))
        tap_fail(__FILE__, __LINE__, "%s", workload_first_error(workload));
}

void churn(const struct rig *rig, struct churn_plan plan)
{
    const struct workload_device device = device_of(rig);
    struct workload *workload = workload_start(&(struct workload_settings){
        .pool = rig->pool,
        .device = &device,
        .context = rig->device,
        .cpu_access = !rig->device,
        .seed = random_seed(plan.seed),
        .threads = plan.threads,
        .steps = UNDER_SANITIZER && plan.steps > MOST_SANITIZED_STEPS ? MOST_SANITIZED_STEPS
                                                                      : plan.steps,
        .blocks = 1,
        .shared_blocks = plan.slots,
        .shared_streams = device.create_stream ? 1 : 0,
        .sizes = {16, plan.largest},
        .largest_alignment = MIB / 2,
        .blocks_per_handoff = 1,
        .blocks_per_special_request = plan.shaped ? 4 : 0,
        .blocks_per_resize = plan.shaped ? 4 : 0,
        .steps_per_trim = plan.trim_every,
        .steps_per_new_stream = 256,
        .steps_per_capture = plan.captures ? 32 : 0,
        .allowed_refusals = STATUS_BIT(plan.tolerated),
        .allowed_failures = STATUS_BIT(plan.tolerated),
    });
    size_t live_bytes = workload_join(workload);
    check_no_error(workload);
    /* The statistics are not exact while the background thread is at work. */
    CHECK_EVENTUALLY(stats_of(rig->pool).allocated == live_bytes);

    if (rig->device)
        fake_device_heal(rig->device);
    workload_free_all(workload);
    check_no_error(workload);
    workload_destroy(workload);
}
