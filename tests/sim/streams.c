/* Simulated streams and graphs.
 *
 * A stream is a handle to a queue, which outlives it until its work has finished. Positions in a
 * queue only grow, also from one owner to the next, so an old mark stays reached. */
#include "sim/model.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_QUEUES = 256,
    MAX_LAG = 64,
    /* The first queues are each device's default stream, then those that join a whole device,
     * then each green context's default stream. */
    FIRST_JOINING_QUEUE = SIM_MAX_DEVICES,
    FIRST_GREEN_QUEUE = MODEL_GREEN,
    FIRST_FREE_QUEUE = 3 * SIM_MAX_DEVICES,
    LEGACY_STREAM = 1,
    PER_THREAD_STREAM = 2
};

/* Writes a range, or waits for a mark. */
struct work {
    struct work *next;
    uint64_t position;
    uintptr_t start;
    size_t size;
    struct model_mark awaited;
};

struct sim_graph {
    struct sim_graph *next;
    struct work *work;
};

struct model_queue {
    struct work *first; /* the oldest unfinished work */
    struct work *last;
    uint64_t queued;
    uint64_t finished;
    uint64_t follows[MAX_QUEUES]; /* how much of each other queue precedes new work here */
    int context;
    uint64_t serial;
    bool has_handle;
    bool held;
    bool only_waits; /* it was made through the vendor's interface, which has no launch here */
    struct sim_graph *capture;
};

static struct model_queue queues[MAX_QUEUES];
static size_t queue_count = FIRST_FREE_QUEUE;
static struct model_queue *handles[MAX_QUEUES];
static struct sim_graph *graphs;
static uint64_t last_serial;
static size_t library_streams;

static int context_of(const struct model_queue *queue)
{
    int index = (int)(queue - queues);
    if (index >= FIRST_FREE_QUEUE)
        return queue->context;
    return index >= FIRST_GREEN_QUEUE ? index : index % SIM_MAX_DEVICES;
}

static bool is_covered_by(int device, const struct model_queue *queue)
{
    return model_regular_context(context_of(queue)) == device;
}

static bool is_default(const void *stream)
{
    return (uintptr_t)stream <= LEGACY_STREAM;
}

static struct model_queue *queue_of(void *stream)
{
    if (is_default(stream))
        return &queues[model_thread.context >= MODEL_GREEN ? model_thread.context : model_device()];
    REQUIRE((uintptr_t)stream != PER_THREAD_STREAM, "the per-thread stream is not simulated");
    uintptr_t offset = (uintptr_t)stream - (uintptr_t)handles;
    REQUIRE(offset < sizeof handles, "%p is no stream", stream);
    struct model_queue *queue = *(struct model_queue **)stream;
    REQUIRE(queue, "stream %p is used after it was destroyed", stream);
    return queue;
}

static struct model_mark end_of(struct model_queue *queue)
{
    return (struct model_mark){queue, queue->queued};
}

static struct work *copy_of(struct work work)
{
    struct work *copy = malloc(sizeof *copy);
    REQUIRE(copy, "the simulator is out of memory");
    *copy = work;
    return copy;
}

bool model_is_reached(struct model_mark mark)
{
    return !mark.queue || mark.queue->finished >= mark.position;
}

bool model_run_to(struct model_mark mark)
{
    while (mark.queue && !model_is_reached(mark)) {
        struct work *work = mark.queue->first;
        REQUIRE(work, "a mark lies past the end of its queue");
        if (mark.queue->held || !model_run_to(work->awaited))
            return false;
        mark.queue->first = work->next;
        mark.queue->finished++;
        free(work);
    }
    return true;
}

static bool wait_for(struct model_mark mark)
{
    while (!model_is_lost() && !model_run_to(mark))
        model_sleep();
    return !model_is_lost();
}

static void enqueue(struct model_queue *queue, struct work work)
{
    work.position = ++queue->queued;
    struct work *copy = copy_of(work);
    *(queue->first ? &queue->last->next : &queue->first) = copy;
    queue->last = copy;
    if (queue->queued > MAX_LAG)
        model_run_to((struct model_mark){queue, queue->queued - MAX_LAG});
}

static void follow(struct model_queue *waiter, struct model_queue *queue)
{
    if (waiter == queue || !queue->first)
        return;
    for (size_t i = 0; i < queue_count; i++)
        if (waiter->follows[i] < queue->follows[i])
            waiter->follows[i] = queue->follows[i];
    waiter->follows[queue - queues] = queue->queued;
    enqueue(waiter, (struct work){.awaited = end_of(queue)});
}

static bool touches(const struct work *list, uint64_t after, uintptr_t start, size_t size)
{
    for (const struct work *work = list; work; work = work->next)
        if (work->position > after && work->start < start + size &&
            start < work->start + work->size)
            return true;
    return false;
}

bool model_is_busy(uintptr_t start, size_t size)
{
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        if (touches(queue->first, 0, start, size))
            return true;
    return false;
}

bool model_is_in_graph(uintptr_t start, size_t size)
{
    for (const struct sim_graph *graph = graphs; graph; graph = graph->next)
        if (touches(graph->work, 0, start, size))
            return true;
    return false;
}

bool model_is_capturing(int device)
{
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        if (queue->capture && (device < 0 || is_covered_by(device, queue)))
            return true;
    return false;
}

bool model_stream_captures(void *stream)
{
    return queue_of(stream)->capture != NULL;
}

uint64_t model_stream_serial(void *stream)
{
    return queue_of(stream)->serial;
}

void *model_stream_with_serial(uint64_t serial)
{
    for (size_t i = 0; i < MAX_QUEUES; i++)
        if (handles[i] && handles[i]->serial == serial)
            return (void *)&handles[i];
    return NULL;
}

void model_stream_await(void *stream, struct model_mark mark)
{
    if (!model_is_reached(mark))
        enqueue(queue_of(stream), (struct work){.awaited = mark});
}

struct model_mark model_mark_stream(void *stream)
{
    struct model_queue *queue = queue_of(stream);
    REQUIRE(!is_default(stream) || !model_is_capturing(context_of(queue)),
            "a use of the default stream has ruined a capture");
    return end_of(queue);
}

struct model_mark model_mark_device(int device)
{
    REQUIRE(!model_is_capturing(device), "a wait for device %d has ruined a capture", device);
    struct model_queue *joining = &queues[FIRST_JOINING_QUEUE + device];
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        if (is_covered_by(device, queue))
            follow(joining, queue);
    return end_of(joining);
}

int model_context_of(struct model_mark mark)
{
    return context_of(mark.queue);
}

enum sim_result model_synchronize(void)
{
    DRIVER_CALL(SIM_SYNCHRONIZE);
    model_events_note_synchronize();
    return wait_for(model_mark_device(model_device())) ? SIM_OK : SIM_DEVICE_LOST;
}

enum sim_result model_stream_context(void *stream, int *context)
{
    DRIVER_CALL(SIM_QUERY);
    *context = context_of(queue_of(stream));
    return SIM_OK;
}

enum sim_result model_stream_is_capturing(void *stream, bool *capturing)
{
    DRIVER_CALL(SIM_QUERY);
    const struct model_queue *queue = queue_of(stream);
    if (is_default(stream) && model_is_capturing(context_of(queue)))
        return SIM_CAPTURE_IN_THE_WAY;
    *capturing = queue->capture != NULL;
    return SIM_OK;
}

static struct model_queue *vacant_queue(void)
{
    for (size_t i = FIRST_FREE_QUEUE; i < queue_count; i++)
        if (!queues[i].has_handle && !queues[i].first)
            return &queues[i];
    if (queue_count < MAX_QUEUES)
        return &queues[queue_count++];
    for (size_t i = FIRST_FREE_QUEUE; i < queue_count; i++)
        if (!queues[i].has_handle && model_run_to(end_of(&queues[i])))
            return &queues[i];
    model_misuse("too many streams for the simulator");
}

static void *open_handle(int context)
{
    struct model_queue *queue = vacant_queue();
    memset(queue->follows, 0, sizeof queue->follows);
    queue->context = context;
    queue->serial = ++last_serial;
    queue->has_handle = true;
    queue->held = false;
    queue->only_waits = false;
    struct model_queue **handle = handles;
    while (*handle)
        handle++;
    *handle = queue;
    return handle;
}

static void close_handle(void *stream)
{
    REQUIRE(!is_default(stream) && !queue_of(stream)->capture, "this stream cannot be destroyed");
    queue_of(stream)->has_handle = false;
    *(struct model_queue **)stream = NULL;
}

enum sim_result model_stream_create(void **stream)
{
    DRIVER_CALL(SIM_STREAM_CREATE);
    *stream = open_handle(model_device());
    queue_of(*stream)->only_waits = true;
    library_streams++;
    return SIM_OK;
}

enum sim_result model_stream_query(void *stream)
{
    DRIVER_CALL(SIM_EVENT_QUERY);
    REQUIRE(!model_stream_captures(stream), "a query of a stream has ruined its capture");
    return model_is_reached(model_mark_stream(stream)) ? SIM_OK : SIM_NOT_READY;
}

enum sim_result model_stream_finish_and_destroy(void *stream)
{
    DRIVER_CALL(SIM_QUERY);
    wait_for(end_of(queue_of(stream)));
    close_handle(stream);
    library_streams--;
    return SIM_OK;
}

size_t sim_library_streams(void)
{
    LOCKED;
    return library_streams;
}

static void *create_stream(int device, int context)
{
    LOCKED;
    model_application_uses(device);
    return open_handle(context);
}

void *sim_stream_create(int device)
{
    return create_stream(device, device);
}

void *sim_stream_create_foreign(int device)
{
    return create_stream(device, MODEL_FOREIGN + device);
}

void *sim_stream_create_green(int device)
{
    return create_stream(device, MODEL_GREEN + device);
}

void sim_stream_destroy(void *stream)
{
    LOCKED;
    close_handle(stream);
}

void sim_stream_hold(void *stream)
{
    LOCKED;
    queue_of(stream)->held = true;
}

/* A wait is no work. The moment that a device takes to pass it is the machine's event_latency. */
static void pass_satisfied_waits(void)
{
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        while (queue->only_waits && queue->first && model_is_reached(queue->first->awaited))
            model_run_to((struct model_mark){queue, queue->first->position});
}

void sim_stream_release(void *stream)
{
    LOCKED;
    struct model_queue *queue = queue_of(stream);
    queue->held = false;
    model_wake();
    wait_for(end_of(queue));
    pass_satisfied_waits();
}

void sim_release_all(void)
{
    LOCKED;
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        queue->held = false;
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        model_run_to(end_of(queue));
    model_wake();
}

void sim_stream_wait(void *waiter, void *stream)
{
    LOCKED;
    follow(queue_of(waiter), queue_of(stream));
}

static void launch(struct model_queue *queue, uintptr_t start, size_t size)
{
    int device = context_of(queue) % SIM_MAX_DEVICES;
    REQUIRE(model_can_reach(device, start, size), "device %d cannot reach %zu bytes at %p", device,
            size, (void *)start);
    if (queue->capture) {
        queue->capture->work = copy_of((struct work){
            .next = queue->capture->work, .position = 1, .start = start, .size = size});
        return;
    }
    for (struct model_queue *other = queues; other < queues + queue_count; other++)
        REQUIRE(other == queue ||
                    !touches(other->first, queue->follows[other - queues], start, size),
                "early reuse: another stream has not finished with %zu bytes at %p", size,
                (void *)start);
    enqueue(queue, (struct work){.start = start, .size = size});
}

void sim_launch(void *stream, const void *address, size_t size)
{
    LOCKED;
    launch(queue_of(stream), (uintptr_t)address, size);
}

bool sim_is_busy(const void *address, size_t size)
{
    LOCKED;
    return model_is_busy((uintptr_t)address, size);
}

void sim_capture_begin(void *stream)
{
    LOCKED;
    struct model_queue *queue = queue_of(stream);
    REQUIRE(!is_default(stream) && !queue->capture, "this stream cannot begin a capture");
    queue->capture = calloc(1, sizeof *queue->capture);
    REQUIRE(queue->capture, "the simulator is out of memory");
    queue->capture->next = graphs;
    graphs = queue->capture;
}

struct sim_graph *sim_capture_end(void *stream)
{
    LOCKED;
    struct model_queue *queue = queue_of(stream);
    struct sim_graph *graph = queue->capture;
    REQUIRE(graph, "this stream is not capturing");
    queue->capture = NULL;
    return graph;
}

void sim_graph_launch(struct sim_graph *graph, void *stream)
{
    LOCKED;
    for (const struct work *work = graph->work; work; work = work->next)
        launch(queue_of(stream), work->start, work->size);
}

void sim_graph_destroy(struct sim_graph *graph)
{
    LOCKED;
    struct sim_graph **link = &graphs;
    while (*link != graph)
        link = &(*link)->next;
    *link = graph->next;
    for (struct work *work = graph->work, *next; work; work = next) {
        next = work->next;
        free(work);
    }
    free(graph);
}
