/* Simulated streams: their handles, the special ones, and waits for them. */
#include "sim/queues.h"

enum {
    LEGACY_STREAM = 1,
    PER_THREAD_STREAM = 2
};

static struct model_queue *handles[MAX_QUEUES];
static uint64_t last_serial;
static size_t library_streams;
static bool any_blocking_stream;

static _Thread_local void *own_streams[MODEL_CONTEXTS];
static pthread_key_t thread_end;
static bool has_thread_end;

static void *open_handle(int context, enum model_stream_kind kind)
{
    struct model_queue *queue = queues_vacant();
    *queue = (struct model_queue){
        .queued = queue->queued,
        .finished = queue->finished,
        .kind = kind,
        .context = context,
        .serial = ++last_serial,
        .has_handle = true,
    };
    any_blocking_stream |= kind == MODEL_STREAM_BLOCKING;
    struct model_queue **handle = handles;
    while (*handle)
        handle++;
    *handle = queue;
    return handle;
}

static struct model_queue *queue_behind(void *handle)
{
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)handles;
    REQUIRE(offset < sizeof handles, "%p is no stream", handle);
    struct model_queue *queue = *(struct model_queue **)handle;
    REQUIRE(queue, "stream %p is used after it was destroyed", handle);
    return queue;
}

static void close_handle(void *stream)
{
    REQUIRE((uintptr_t)stream > PER_THREAD_STREAM && !queue_behind(stream)->capture,
            "this stream cannot be destroyed");
    queue_behind(stream)->has_handle = false;
    *(struct model_queue **)stream = NULL;
}

static void close_own_streams(void *unused)
{
    (void)unused;
    LOCKED;
    for (int context = 0; context < MODEL_CONTEXTS; context++) {
        if (own_streams[context])
            close_handle(own_streams[context]);
        own_streams[context] = NULL;
    }
}

static void *own_stream(int context)
{
    if (!own_streams[context]) {
        has_thread_end = has_thread_end || pthread_key_create(&thread_end, close_own_streams) == 0;
        REQUIRE(has_thread_end && pthread_setspecific(thread_end, own_streams) == 0,
                "the simulator cannot watch for the thread's end");
        own_streams[context] = open_handle(context, MODEL_STREAM_BLOCKING);
    }
    return own_streams[context];
}

struct model_queue *streams_queue(void *stream)
{
    if ((uintptr_t)stream > PER_THREAD_STREAM)
        return queue_behind(stream);
    int context = model_thread.context >= MODEL_GREEN ? model_thread.context : model_context();
    if ((uintptr_t)stream <= LEGACY_STREAM)
        return queues_default(context);
    return queue_behind(own_stream(context));
}

void *streams_with_serial(uint64_t serial)
{
    for (size_t i = 0; i < queue_count; i++)
        if (handles[i] && handles[i]->serial == serial)
            return (void *)&handles[i];
    return NULL;
}

bool model_stream_captures(void *stream)
{
    return streams_queue(stream)->capture != NULL;
}

static void catch_up(struct model_queue *waiter, struct model_queue *queue, uint64_t *seen)
{
    if (*seen < queue->queued)
        queues_await(waiter, queues_end(queue));
    *seen = queue->queued;
}

static void follow_blocking_streams(struct model_queue *waiter)
{
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        if (queue->kind == MODEL_STREAM_BLOCKING && queue->context == queues_context(waiter))
            catch_up(waiter, queue, &queue->seen_by_default);
}

void streams_apply_implicit_order(struct model_queue *queue)
{
    if (queue->kind == MODEL_STREAM_DEFAULT && any_blocking_stream)
        follow_blocking_streams(queue);
    else if (queue->kind == MODEL_STREAM_BLOCKING && !queue->capture)
        catch_up(queue, queues_default(queue->context), &queue->seen_of_default);
}

enum sim_result streams_prepare(struct model_queue *queue)
{
    if (queue->capture && queue->capture->ruined)
        return SIM_CAPTURE_RUINED;
    TRY(captures_check_default_stream(queue));
    streams_apply_implicit_order(queue);
    return SIM_OK;
}

enum sim_result model_synchronize(void)
{
    DRIVER_CALL(SIM_SYNCHRONIZE);
    TRY(model_check_context());
    TRY(captures_check_device_wait(model_context()));
    TRY(model_check_unsafe_call());
    model_events_note_synchronize();
    TRY(queues_wait_for(queues_mark_device(model_context())));
    model_finish_async_frees();
    return SIM_OK;
}

enum sim_result model_stream_context(void *stream, int *context)
{
    DRIVER_CALL(SIM_QUERY);
    *context = queues_context(streams_queue(stream));
    return SIM_OK;
}

enum sim_result model_stream_describe(void *stream, struct model_stream_traits *traits)
{
    DRIVER_CALL(SIM_QUERY);
    const struct model_queue *queue = streams_queue(stream);
    uint64_t id = queue->serial ? MODEL_CONTEXTS + queue->serial : 1 + (uint64_t)(queue - queues);
    *traits = (struct model_stream_traits){queue->kind, queue->priority, id};
    return SIM_OK;
}

enum sim_result model_stream_create(void **stream)
{
    DRIVER_CALL(SIM_STREAM_CREATE);
    *stream = open_handle(model_context(), MODEL_STREAM_OF_LIBRARY);
    library_streams++;
    return SIM_OK;
}

enum sim_result model_stream_open(void **stream, bool blocking, int priority)
{
    DRIVER_CALL(SIM_STREAM_CREATE);
    *stream =
        open_handle(model_context(), blocking ? MODEL_STREAM_BLOCKING : MODEL_STREAM_NON_BLOCKING);
    queue_behind(*stream)->priority = priority;
    return SIM_OK;
}

enum sim_result model_stream_close(void *stream)
{
    DRIVER_CALL(SIM_QUERY);
    close_handle(stream);
    return SIM_OK;
}

static enum sim_result check_host_may_ask(struct model_queue *queue)
{
    if (queue->capture)
        return captures_ruin(queue->capture, SIM_CAPTURE_FORBIDS,
                             "a query of a stream, or a wait for it, has ruined its capture");
    TRY(model_check_unsafe_call());
    return streams_prepare(queue);
}

/* Polling must end a program's work some time. A library's stream has none of its own. */
enum sim_result model_stream_query(void *stream)
{
    DRIVER_CALL(SIM_EVENT_QUERY);
    struct model_queue *queue = streams_queue(stream);
    TRY(check_host_may_ask(queue));
    if (queue->kind != MODEL_STREAM_OF_LIBRARY && ++queue->polls >= POLLS_TO_FINISH)
        queues_run_to(queues_end(queue));
    return queue->first ? SIM_NOT_READY : SIM_OK;
}

enum sim_result model_stream_synchronize(void *stream)
{
    DRIVER_CALL(SIM_SYNCHRONIZE);
    struct model_queue *queue = streams_queue(stream);
    TRY(check_host_may_ask(queue));
    model_events_note_synchronize();
    return queues_wait_for(queues_end(queue));
}

enum sim_result model_stream_finish_and_destroy(void *stream)
{
    DRIVER_CALL(SIM_QUERY);
    queues_wait_for(queues_end(streams_queue(stream)));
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
    return open_handle(context, MODEL_STREAM_OF_TEST);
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
    streams_queue(stream)->held = true;
}

/* A wait is no work. The moment that a device takes to pass it is the machine's event_latency. */
static void pass_satisfied_waits(void)
{
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        while (queue->kind == MODEL_STREAM_OF_LIBRARY && queue->first &&
               queues_is_reached(queue->first->awaited))
            queues_run_to((struct model_mark){queue, queue->first->position});
}

void sim_stream_release(void *stream)
{
    LOCKED;
    struct model_queue *queue = streams_queue(stream);
    queue->held = false;
    model_wake();
    queues_wait_for(queues_end(queue));
    pass_satisfied_waits();
}

void sim_release_all(void)
{
    LOCKED;
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        queue->held = false;
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        queues_run_to(queues_end(queue));
    model_wake();
}

void sim_stream_wait(void *waiter, void *stream)
{
    LOCKED;
    queues_await(streams_queue(waiter), queues_end(streams_queue(stream)));
}
