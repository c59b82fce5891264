#include "devices/traffic_run.h"

#include "devices/places.h"
#include "support/churn.h"
#include "support/random.h"
#include "support/threads.h"
#include "tool/workload.h"

enum {
    WORKERS = 4,
    STEPS = 1000,
    STEPS_PER_FAULT = 10,
    SHARED_STREAMS = 4 /* the last is on another device */
};

static struct {
    mtpool *pool;
    struct traffic traffic;
    void *shared_streams[SHARED_STREAMS];
} run;

/* ---- Faults ---- */

/* Each kind of call fails in its turn. Errors that the driver repeats for good are not among them.
 */
static void fail_some_calls(size_t turn)
{
    static const enum sim_call calls[] = {SIM_ALLOC,        SIM_EVENT_QUERY,   SIM_MAP,
                                          SIM_EVENT_RECORD, SIM_SET_ACCESS,    SIM_SYNCHRONIZE,
                                          SIM_EVENT_CREATE, SIM_STREAM_CREATE, SIM_STREAM_WAIT};
    sim_fail(calls[turn % COUNT_OF(calls)], (unsigned)turn % 3, 2,
             turn % 2 ? SIM_UNKNOWN_ERROR : SIM_OUT_OF_MEMORY);
}

static void stop_failing(void)
{
    for (enum sim_call call = 0; call < SIM_ANY_CALL; call++)
        sim_fail(call, 0, 0, SIM_OK);
}

/* ---- The simulated driver, for the stress driver ---- */

static void *create_stream(void *context, size_t number)
{
    (void)context;
    return number < SHARED_STREAMS ? run.shared_streams[number] : sim_stream_create(0);
}

static void launch(void *stream, const void *block, size_t size, void *previous)
{
    if (previous)
        sim_stream_wait(stream, previous);
    sim_launch(stream, block, size);
}

/* For device memory on a stream, the simulator reports a race itself when the work is launched. */
static bool is_busy(void *context, const void *block, size_t size, void *stream)
{
    (void)context;
    return (!stream || run.traffic.pinned) && sim_is_busy(block, size);
}

static void *begin_capture(void *stream)
{
    sim_capture_begin(stream);
    return NULL;
}

static void capture_launch(void *capture, void *stream, const void *block, size_t size)
{
    (void)capture;
    sim_launch(stream, block, size);
}

static void *end_capture(void *capture, void *stream)
{
    (void)capture;
    return sim_capture_end(stream);
}

static void replay(void *graph, void *stream)
{
    sim_graph_launch(graph, stream);
}

static void destroy_graph(void *graph)
{
    sim_graph_destroy(graph);
}

static void on_start(void *context, size_t worker)
{
    (void)context;
    sim_set_device((int)worker % 2);
}

static void on_step(void *context, size_t worker, uint64_t step, size_t operations)
{
    (void)context, (void)operations;
    if (run.traffic.faults && step % STEPS_PER_FAULT == 0)
        fail_some_calls(step / STEPS_PER_FAULT + worker);
}

static void on_end(void *context, size_t worker)
{
    (void)context;
    CHECK_EQ(sim_current_device(), worker % 2);
    CHECK(!sim_thread_is_disturbed());
}

static const struct workload_device simulated_device = {
    .create_stream = create_stream,
    .destroy_stream = sim_stream_destroy,
    .launch = launch,
    .wait = sim_stream_wait,
    .is_busy = is_busy,
    .begin_capture = begin_capture,
    .capture_launch = capture_launch,
    .end_capture = end_capture,
    .replay = replay,
    .destroy_graph = destroy_graph,
    .on_start = on_start,
    .on_step = on_step,
    .on_end = on_end,
};

/* ---- Running it ---- */

static mtpool_stream *inherited_stream;

static void use_inherited_pool(void)
{
    size_t calls = sim_calls(SIM_ANY_CALL);
    CHECK_NULL(mtpool_alloc_async(inherited_stream, KIB), MTPOOL_UNAVAILABLE, "fork");
    CHECK_FAILS(mtpool_trim(run.pool, 0), MTPOOL_UNAVAILABLE, "fork");
    CHECK_OK(mtpool_destroy(run.pool));
    MUST(mtpool_alloc(MUST(mtpool_get("host")), MIB));
    CHECK_EQ(sim_calls(SIM_ANY_CALL), calls);
}

static void stall_streams_in_turn(const struct workload *workload)
{
    for (size_t turn = 0; workload_is_running(workload); turn++) {
        sim_stream_hold(run.shared_streams[turn % SHARED_STREAMS]);
        if (run.traffic.forks)
            CHECK_EQ(exit_status_of(use_inherited_pool), 0);
        else
            sleep_ms(1);
        sim_stream_release(run.shared_streams[turn % SHARED_STREAMS]);
    }
}

static unsigned allowed_if(bool condition, mtpool_status status)
{
    return condition ? STATUS_BIT(status) : 0;
}

static struct workload *start(struct traffic traffic)
{
    bool is_limited = traffic.options && strstr(traffic.options, "limit");
    bool may_run_out = traffic.device_memory || traffic.faults;
    unsigned injected = allowed_if(traffic.faults, MTPOOL_DRIVER_ERROR);
    return workload_start(&(struct workload_settings){
        .pool = run.pool,
        .device = &simulated_device,
        .seed = random_seed(0),
        .threads = WORKERS,
        .steps = STEPS,
        .blocks = 4,
        .shared_blocks = 64,
        .shared_streams = SHARED_STREAMS,
        .sizes = {256, traffic.largest_block ?: 4 * MIB},
        .blocks_per_handoff = 2,
        .steps_per_trim = 80,
        .steps_per_new_stream = 20,
        .steps_per_capture = traffic.captures ? 16 : 0,
        .allowed_refusals =
            injected | allowed_if(is_limited, MTPOOL_LIMIT_EXCEEDED) |
            allowed_if(may_run_out, MTPOOL_OUT_OF_MEMORY) |
            allowed_if(traffic.captures && (is_limited || may_run_out), MTPOOL_NOT_READY),
        .allowed_failures = injected | allowed_if(traffic.captures, MTPOOL_NOT_READY),
    });
}

void run_traffic(struct traffic traffic)
{
    run.traffic = traffic;
    sim_machine()->device_memory = traffic.device_memory ? traffic.device_memory : 16 * GIB;
    sim_machine()->event_latency = 2;
    run.pool = MUST(mtpool_create(place_name(traffic.pinned ? "-pinned" : ":0"), traffic.options));
    for (int i = 0; i < SHARED_STREAMS; i++)
        run.shared_streams[i] = sim_stream_create(i == SHARED_STREAMS - 1);
    inherited_stream = MUST(mtpool_stream_attach(run.pool, run.shared_streams[0]));

    struct workload *workload = start(traffic);
    stall_streams_in_turn(workload);
    workload_join(workload);
    check_no_error(workload);
    stop_failing();
    CHECK_OK(mtpool_stream_detach(inherited_stream));
    workload_free_all(workload);
    check_no_error(workload);
    struct workload_stats stats = workload_stats(workload);
    workload_destroy(workload);
    printf("# %ju served, %ju refused\n", (uintmax_t)stats.allocations, (uintmax_t)stats.refusals);
    CHECK_GE(stats.allocations, WORKERS * STEPS);
    CHECK_LE(stats.refusals, stats.allocations / 4);

    CHECK_OK(mtpool_configure(run.pool, "decay=never"));
    /* The background thread may be in the middle of a release. */
    CHECK_EVENTUALLY(mtpool_trim(run.pool, 0) == MTPOOL_OK && stats_of(run.pool).reserved == 0);
    CHECK_EQ(STATS_AT_REST(run.pool).chunks, 0);
    CHECK_EQ(sim_device_bytes(0) + sim_pinned_bytes(), 0);
    CHECK_OK(mtpool_destroy(run.pool));
    CHECK_EQ(sim_live_events() + sim_library_streams() + sim_address_ranges(), 0);
}
