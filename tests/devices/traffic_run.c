#include "devices/traffic_run.h"

#include "devices/places.h"
#include "support/live_set.h"
#include "support/random.h"
#include "support/threads.h"

#include <stdatomic.h>

enum {
    WORKERS = 4,
    STEPS = 6000,
    STEPS_PER_FAULT = 50,
    SLOTS = 32,
    SHARED_QUEUES = 4, /* the last is on another device */
    GRAPH_BLOCKS = 3
};

struct queue {
    void *native;
    mtpool_stream *stream;
};

struct block {
    void *address;
    size_t size;
    const struct queue *birth; /* NULL for a block from mtpool_alloc() */
    const struct queue *last;  /* its work follows all earlier work on the block */
    bool recorded;
    bool is_private; /* its worker's own queue has used it */
    bool orphaned;   /* and has since been destroyed */
};

struct worker {
    uint64_t random;
    struct queue own;
    struct block blocks[SLOTS];
    mtpool_graph_pool *graph_pool;
    struct sim_graph *graph;
    void *graph_blocks[GRAPH_BLOCKS];
};

static struct {
    mtpool *pool;
    struct traffic traffic;
    bool limited;
    struct queue queues[SHARED_QUEUES];
    struct live_set live;
    pthread_mutex_t mailbox_lock;
    struct block mailbox[SLOTS];
    atomic_size_t served;
    atomic_size_t refused;
    atomic_int finished_workers;
} run = {.live = LIVE_SET_INIT, .mailbox_lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_injected(mtpool_status status)
{
    return status == MTPOOL_DRIVER_ERROR && run.traffic.faults;
}

/* A call that the driver fails has changed nothing, and can be made again. */
#define INSIST(call)                                                                               \
    for (mtpool_status answer; (answer = (call)) != MTPOOL_OK;)                                    \
    (is_injected(answer) ? (void)0 : CHECK_OK(answer))

static void open_queue(struct queue *queue, int device)
{
    queue->native = sim_stream_create(device);
    INSIST((queue->stream = mtpool_stream_attach(run.pool, queue->native)) ? MTPOOL_OK
                                                                           : mtpool_last_status());
}

static void close_queue(const struct queue *queue)
{
    INSIST(mtpool_stream_detach(queue->stream));
    sim_stream_destroy(queue->native);
}

static const struct queue *any_queue(struct worker *worker)
{
    size_t choice = random_below(&worker->random, SHARED_QUEUES + 2);
    return choice < SHARED_QUEUES ? &run.queues[choice] : &worker->own;
}

static size_t any_size(struct worker *worker)
{
    return random_size(&worker->random, 256, run.traffic.largest_block ?: 4 * MIB);
}

static bool is_excused(mtpool_status status)
{
    bool may_run_out = run.traffic.device_memory || run.traffic.faults;
    return (status == MTPOOL_LIMIT_EXCEEDED && run.limited) ||
           (status == MTPOOL_OUT_OF_MEMORY && may_run_out) ||
           (status == MTPOOL_NOT_READY && run.traffic.captures && (run.limited || may_run_out)) ||
           is_injected(status);
}

static bool was_served(const void *address)
{
    if (!address && !is_excused(mtpool_last_status()))
        tap_fail(__FILE__, __LINE__, "%s", mtpool_last_error());
    atomic_fetch_add(address ? &run.served : &run.refused, 1);
    return address != NULL;
}

static void launch(struct worker *worker, struct block *block, const struct queue *queue)
{
    if (block->last)
        sim_stream_wait(queue->native, block->last->native);
    sim_launch(queue->native, block->address, block->size);
    block->last = queue;
    block->is_private |= queue == &worker->own;
}

static void allocate(struct worker *worker, struct block *block)
{
    const struct queue *queue = random_below(&worker->random, 4) ? any_queue(worker) : NULL;
    size_t size = any_size(worker);
    void *address = queue ? mtpool_alloc_async(queue->stream, size) : mtpool_alloc(run.pool, size);
    if (!was_served(address))
        return;
    *block = (struct block){.address = address, .size = size, .birth = queue};
    live_set_add(&run.live, address, size);
    if (!queue || run.traffic.pinned)
        CHECK(!sim_is_busy(address, size));
    if (queue)
        launch(worker, block, queue);
}

static void use_elsewhere(struct worker *worker, struct block *block)
{
    if (block->orphaned)
        return;
    const struct queue *queue = any_queue(worker);
    char *inside = (char *)block->address + random_below(&worker->random, block->size);
    CHECK_OK(mtpool_record_use(queue->stream, inside));
    launch(worker, block, queue);
    block->recorded = true;
}

/* The caller orders the queue after the allocation. Recorded uses are for the pool to wait for. */
static void free_on_queue(struct worker *worker, struct block *block)
{
    const struct queue *queue = any_queue(worker);
    if (!block->recorded)
        launch(worker, block, queue);
    else if (block->birth)
        sim_stream_wait(queue->native, block->birth->native);
    CHECK_OK(mtpool_free_async(queue->stream, block->address));
}

static void release(struct worker *worker, struct block *block)
{
    live_set_remove(&run.live, block->address);
    size_t way = random_below(&worker->random, 8);
    if (way < 3 && !block->orphaned) {
        free_on_queue(worker, block);
    } else if (way == 3) {
        if (!block->orphaned)
            launch(worker, block, any_queue(worker));
        CHECK_OK(mtpool_free_deferred(run.pool, block->address));
    } else if (way == 4 && !sim_is_busy(block->address, block->size)) {
        CHECK_OK(mtpool_free_idle(run.pool, block->address));
    } else {
        CHECK_OK(mtpool_free(run.pool, block->address));
    }
    *block = (struct block){0};
}

static void trade(struct worker *worker, struct block *block)
{
    if (block->is_private)
        return;
    struct block *posted = &run.mailbox[random_below(&worker->random, SLOTS)];
    pthread_mutex_lock(&run.mailbox_lock);
    struct block taken = *posted;
    *posted = *block;
    pthread_mutex_unlock(&run.mailbox_lock);
    *block = taken;
}

static void drop_graph(struct worker *worker)
{
    if (!worker->graph)
        return;
    for (size_t i = 0; i < GRAPH_BLOCKS; i++)
        if (worker->graph_blocks[i])
            live_set_remove(&run.live, worker->graph_blocks[i]);
    sim_graph_destroy(worker->graph);
    CHECK_OK(mtpool_graph_pool_destroy(worker->graph_pool));
    worker->graph = NULL;
}

static void *capture_block(struct worker *worker, size_t size)
{
    void *address = mtpool_alloc_async(worker->own.stream, size);
    if (was_served(address))
        sim_launch(worker->own.native, address, size);
    return address;
}

/* The graph's blocks are freed, yet stay in the live set: nobody else may get them. */
static void capture_graph(struct worker *worker)
{
    drop_graph(worker);
    worker->graph_pool = MUST(mtpool_graph_pool_create(run.pool));
    INSIST(mtpool_capture_begin(worker->own.stream, worker->graph_pool));
    sim_capture_begin(worker->own.native);
    CHECK_OK(mtpool_free(run.pool, capture_block(worker, any_size(worker))));
    for (size_t i = 0; i < GRAPH_BLOCKS; i++) {
        size_t size = any_size(worker);
        worker->graph_blocks[i] = capture_block(worker, size);
        if (worker->graph_blocks[i])
            live_set_add(&run.live, worker->graph_blocks[i], size);
    }
    for (size_t i = 1; i < GRAPH_BLOCKS; i++)
        CHECK_OK(mtpool_free_async(worker->own.stream, worker->graph_blocks[i]));
    worker->graph = sim_capture_end(worker->own.native);
    CHECK_OK(mtpool_capture_end(worker->own.stream));
    CHECK_OK(mtpool_free(run.pool, worker->graph_blocks[0]));
}

/* The new stream is likely to get the old one's handle, while the old one's work runs on. */
static void replace_own_queue(struct worker *worker)
{
    drop_graph(worker);
    close_queue(&worker->own);
    open_queue(&worker->own, 0);
    for (size_t i = 0; i < SLOTS; i++)
        worker->blocks[i].orphaned = worker->blocks[i].is_private;
}

static void trim(void)
{
    mtpool_status status = mtpool_trim(run.pool, 0);
    if (!is_injected(status) && !(run.traffic.captures && status == MTPOOL_NOT_READY))
        CHECK_OK(status);
}

static void step(struct worker *worker)
{
    struct block *block = &worker->blocks[random_below(&worker->random, SLOTS)];
    size_t choice = random_below(&worker->random, 1000);
    if (choice < 2)
        trim();
    else if (choice < 10)
        replace_own_queue(worker);
    else if (choice < 20 && run.traffic.captures)
        capture_graph(worker);
    else if (choice < 100 && worker->graph)
        sim_graph_launch(worker->graph, worker->own.native);
    else if (choice < 200)
        trade(worker, block);
    else if (!block->address)
        allocate(worker, block);
    else if (choice < 400)
        use_elsewhere(worker, block);
    else
        release(worker, block);
}

static void release_all(struct worker *worker, struct block *blocks)
{
    for (size_t i = 0; i < SLOTS; i++)
        if (blocks[i].address)
            release(worker, &blocks[i]);
}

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

static void use_inherited_pool(void)
{
    size_t calls = sim_calls(SIM_ANY_CALL);
    CHECK_NULL(mtpool_alloc_async(run.queues[0].stream, KIB), MTPOOL_UNAVAILABLE, "fork");
    CHECK_FAILS(mtpool_trim(run.pool, 0), MTPOOL_UNAVAILABLE, "fork");
    CHECK_OK(mtpool_destroy(run.pool));
    MUST(mtpool_alloc(MUST(mtpool_get("host")), MIB));
    CHECK_EQ(sim_calls(SIM_ANY_CALL), calls);
}

static void stall_queues_in_turn(void)
{
    for (size_t turn = 0; run.finished_workers < WORKERS; turn++) {
        sim_stream_hold(run.queues[turn % SHARED_QUEUES].native);
        if (run.traffic.forks)
            CHECK_EQ(exit_status_of(use_inherited_pool), 0);
        else
            sleep_ms(1);
        sim_stream_release(run.queues[turn % SHARED_QUEUES].native);
    }
}

static void work(void *context, size_t index)
{
    (void)context;
    if (index == WORKERS) {
        stall_queues_in_turn();
        return;
    }
    struct worker worker = {.random = random_seed(index)};
    sim_set_device((int)index % 2);
    open_queue(&worker.own, 0);
    for (size_t i = 0; i < STEPS; i++) {
        if (run.traffic.faults && i % STEPS_PER_FAULT == 0)
            fail_some_calls(i / STEPS_PER_FAULT + index);
        step(&worker);
    }
    release_all(&worker, worker.blocks);
    drop_graph(&worker);
    if (++run.finished_workers == WORKERS)
        release_all(&worker, run.mailbox);
    close_queue(&worker.own);
    CHECK_EQ(sim_current_device(), index % 2);
    CHECK(!sim_thread_is_disturbed());
}

void run_traffic(struct traffic traffic)
{
    run.traffic = traffic;
    sim_machine()->device_memory = traffic.device_memory ? traffic.device_memory : 16 * GIB;
    sim_machine()->event_latency = 2;
    run.limited = traffic.options && strstr(traffic.options, "limit");
    run.pool = MUST(mtpool_create(place_name(traffic.pinned ? "-pinned" : ":0"), traffic.options));
    for (int i = 0; i < SHARED_QUEUES; i++)
        open_queue(&run.queues[i], i == SHARED_QUEUES - 1);
    run_threads(WORKERS + 1, work, NULL);
    stop_failing();
    printf("# %zu served, %zu refused\n", run.served, run.refused);
    CHECK_GE(run.served, WORKERS * STEPS / 10);
    CHECK_LE(run.refused, run.served / 4);

    CHECK_OK(mtpool_configure(run.pool, "decay=never"));
    /* The background thread may be in the middle of a release. */
    CHECK_EVENTUALLY(mtpool_trim(run.pool, 0) == MTPOOL_OK && stats_of(run.pool).reserved == 0);
    CHECK_EQ(STATS_AT_REST(run.pool).chunks, 0);
    CHECK_EQ(sim_device_bytes(0) + sim_pinned_bytes(), 0);
    CHECK_OK(mtpool_destroy(run.pool));
    CHECK_EQ(sim_live_events() + sim_library_streams() + sim_address_ranges(), 0);
}
