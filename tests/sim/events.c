/* Simulated events. A destroyed one is kept, so that a later use is noticed. */
#include "sim/queues.h"

#include <stdatomic.h>

struct event {
    struct event *next;
    int device;
    bool destroyed;
    struct model_mark mark;
    uint64_t stream;  /* its serial, or 0 for a default stream or a whole device */
    uint64_t capture; /* the id of the one that it was recorded in, or 0 */
    uint64_t time;
    struct signal *signal; /* if other processes may use it */
    unsigned polls;
    size_t due; /* by the clock */
};

static struct event *events;
static size_t live_events;
static size_t clock_in_queries;
static void (*_Atomic before_record)(void);
static void (*_Atomic before_wait)(void);

static struct event *event_of(void *handle)
{
    struct event *event = handle;
    REQUIRE(event && !event->destroyed, "event %p is used after it was destroyed", handle);
    return event;
}

static struct event *new_event(struct signal *signal)
{
    struct event *event = model_new(sizeof *event);
    *event = (struct event){.next = events, .device = model_context(), .signal = signal};
    live_events++;
    return events = event;
}

enum sim_result model_event_create(void **handle)
{
    DRIVER_CALL(SIM_EVENT_CREATE);
    *handle = new_event(NULL);
    return SIM_OK;
}

enum sim_result model_event_create_shareable(void **handle)
{
    DRIVER_CALL(SIM_EVENT_CREATE);
    *handle = new_event(signal_create());
    return SIM_OK;
}

enum sim_result model_event_share(void *handle, struct model_ticket *ticket)
{
    DRIVER_CALL(SIM_QUERY);
    if (!event_of(handle)->signal)
        return SIM_WRONG_CONTEXT;
    *ticket = signal_ticket(event_of(handle)->signal);
    return SIM_OK;
}

enum sim_result model_event_open_shared(void **handle, struct model_ticket ticket)
{
    DRIVER_CALL(SIM_EVENT_CREATE);
    struct signal *signal = signal_open(ticket);
    if (!signal)
        return SIM_NO_CONTEXT;
    *handle = new_event(signal);
    return SIM_OK;
}

static enum sim_result record(struct event *event, struct model_mark mark, uint64_t stream,
                              uint64_t capture)
{
    int context = queues_context(mark.queue);
    if (!sim_machine()->green_streams_refuse_events)
        context = model_regular_context(context);
    if (context != event->device)
        return SIM_WRONG_CONTEXT;
    REQUIRE(!model_vendor.rerecord_is_undefined || event->capture || queues_is_reached(event->mark),
            "a pending event is recorded again");
    if (event->signal && !capture)
        mark = signal_record(event->signal, mark.queue);
    event->mark = mark;
    event->stream = stream;
    event->capture = capture;
    event->time = model_thread.in_runtime ? model_nanoseconds() : 0;
    event->polls = 0;
    event->due = clock_in_queries + sim_machine()->event_latency;
    return SIM_OK;
}

void sim_before_next_record(void (*action)(void))
{
    before_record = action;
}

void sim_before_next_wait(void (*action)(void))
{
    before_wait = action;
}

static void run_once(void (*_Atomic *hook)(void))
{
    void (*action)(void) = atomic_exchange(hook, NULL);
    if (action)
        action();
}

enum sim_result model_event_record(void *handle, void *stream)
{
    run_once(&before_record);
    DRIVER_CALL(SIM_EVENT_RECORD);
    struct event *event = event_of(handle);
    struct model_queue *queue = streams_queue(stream);
    TRY(streams_prepare(queue));
    if (queue->capture)
        return record(event, queues_end(queue->branch), queue->serial, queue->capture->id);
    return record(event, queues_end(queue), queue->serial, 0);
}

enum sim_result model_event_record_device(void *handle, int context)
{
    DRIVER_CALL(SIM_EVENT_RECORD);
    TRY(captures_check_device_wait(context));
    return record(event_of(handle), queues_mark_device(context), 0, 0);
}

/* As in HIP's hipStreamWaitEvent_common. It takes the work of a destroyed stream for finished. */
enum sim_result model_event_await(void *handle, void *waiter)
{
    run_once(&before_wait);
    DRIVER_CALL(SIM_STREAM_WAIT);
    struct event *event = event_of(handle);
    void *stream = streams_with_serial(event->stream);
    if (stream && model_stream_captures(stream)) {
        REQUIRE(!event->capture, "a stream that never joins back has been drawn into a capture");
        return SIM_CAPTURE_IN_THE_WAY;
    }
    if (!event->capture && (stream || !event->stream))
        queues_await(streams_queue(waiter), event->mark);
    return SIM_OK;
}

enum sim_result model_event_follow(void *handle, void *waiter)
{
    run_once(&before_wait);
    DRIVER_CALL(SIM_STREAM_WAIT);
    const struct event *event = event_of(handle);
    struct model_queue *queue = streams_queue(waiter);
    if (event->capture)
        return captures_join(queue, event->capture, event->mark);
    TRY(streams_prepare(queue));
    if (queue->capture && event->mark.queue)
        return captures_ruin(queue->capture, SIM_CAPTURE_ISOLATED,
                             "a wait for work outside a capture has ruined it");
    queues_await(queue, event->mark);
    if (event->signal && !queue->capture)
        signal_await(event->signal, queue);
    return SIM_OK;
}

/* As in HIP's ihipEventQuery, whenever the event was recorded and in any capture mode. */
static void read_stream_of(const struct event *event)
{
    void *stream = streams_with_serial(event->stream);
    REQUIRE(stream, "a query reads the event's stream, which has been destroyed");
    REQUIRE(!model_stream_captures(stream), "a query of an earlier event has ruined a capture");
}

void model_events_note_synchronize(void)
{
    clock_in_queries += sim_machine()->event_latency;
}

static enum sim_result check_host_may_ask(const struct event *event)
{
    if (!event->capture)
        return model_check_unsafe_call();
    if (captures_check_device_wait(event->device) != SIM_OK)
        return SIM_CAPTURED_EVENT;
    return model_thread.in_runtime ? SIM_CAPTURED_EVENT : SIM_CAPTURE_IN_THE_WAY;
}

/* As on a device, an event that was never recorded reads as complete. */
enum sim_result model_event_query(void *handle)
{
    DRIVER_CALL(SIM_EVENT_QUERY);
    struct event *event = event_of(handle);
    if (model_vendor.query_reads_stream && event->stream)
        read_stream_of(event);
    TRY(check_host_may_ask(event));
    if (++clock_in_queries <= event->due)
        return SIM_NOT_READY;
    bool hurry = ++event->polls >= POLLS_TO_FINISH;
    if (hurry)
        queues_run_to(event->mark);
    if (event->signal && !signal_has_passed(event->signal, signal_records(event->signal), hurry))
        return SIM_NOT_READY;
    return queues_is_reached(event->mark) ? SIM_OK : SIM_NOT_READY;
}

enum sim_result model_event_synchronize(void *handle)
{
    DRIVER_CALL(SIM_SYNCHRONIZE);
    const struct event *event = event_of(handle);
    TRY(check_host_may_ask(event));
    model_events_note_synchronize();
    uint64_t records = event->signal ? signal_records(event->signal) : 0;
    TRY(queues_wait_for(event->mark));
    while (event_of(handle)->signal && !signal_has_passed(event->signal, records, true))
        model_sleep_briefly();
    return SIM_OK;
}

enum sim_result model_event_time(void *handle, uint64_t *nanoseconds)
{
    DRIVER_CALL(SIM_QUERY);
    const struct event *event = event_of(handle);
    if (event->capture || !event->mark.queue)
        return SIM_WRONG_CONTEXT;
    *nanoseconds = event->time;
    return queues_is_reached(event->mark) ? SIM_OK : SIM_NOT_READY;
}

enum sim_result model_event_destroy(void *handle)
{
    DRIVER_CALL(SIM_EVENT_DESTROY);
    struct event *event = event_of(handle);
    event->destroyed = true;
    if (event->signal)
        signal_release(event->signal);
    live_events--;
    return SIM_OK;
}

size_t sim_live_events(void)
{
    LOCKED;
    return live_events;
}
