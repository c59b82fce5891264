/* Simulated events. A destroyed one is kept, so that a later use is noticed. */
#include "sim/model.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    POLLS_TO_FINISH = 3
};

struct event {
    struct event *next;
    int device;
    bool destroyed;
    struct model_mark mark;
    uint64_t stream; /* its serial, or 0 for a default stream or a whole device */
    bool captured;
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

enum sim_result model_event_create(void **handle)
{
    DRIVER_CALL(SIM_EVENT_CREATE);
    struct event *event = malloc(sizeof *event);
    REQUIRE(event, "the simulator is out of memory");
    *event = (struct event){.next = events, .device = model_device()};
    *handle = events = event;
    live_events++;
    return SIM_OK;
}

static enum sim_result record(struct event *event, struct model_mark mark, uint64_t stream,
                              bool captured)
{
    int context = model_context_of(mark);
    if (!sim_machine()->green_streams_refuse_events)
        context = model_regular_context(context);
    if (context != event->device)
        return SIM_WRONG_CONTEXT;
    REQUIRE(!model_vendor.rerecord_is_undefined || model_is_reached(event->mark),
            "a pending event is recorded again");
    event->mark = mark;
    event->stream = stream;
    event->captured = captured;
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
    return record(event_of(handle), model_mark_stream(stream), model_stream_serial(stream),
                  model_stream_captures(stream));
}

enum sim_result model_event_record_device(void *handle, int context)
{
    DRIVER_CALL(SIM_EVENT_RECORD);
    return record(event_of(handle), model_mark_device(context), 0, false);
}

/* As in HIP's hipStreamWaitEvent_common. It takes the work of a destroyed stream for finished. */
enum sim_result model_event_await(void *handle, void *waiter)
{
    run_once(&before_wait);
    DRIVER_CALL(SIM_STREAM_WAIT);
    struct event *event = event_of(handle);
    void *stream = model_stream_with_serial(event->stream);
    if (stream && model_stream_captures(stream)) {
        REQUIRE(!event->captured, "a stream that never joins back has been drawn into a capture");
        return SIM_CAPTURE_IN_THE_WAY;
    }
    if (!event->captured && (stream || !event->stream))
        model_stream_await(waiter, event->mark);
    return SIM_OK;
}

/* As in HIP's ihipEventQuery, whenever the event was recorded and in any capture mode. */
static void read_stream_of(const struct event *event)
{
    void *stream = model_stream_with_serial(event->stream);
    REQUIRE(stream, "a query reads the event's stream, which has been destroyed");
    REQUIRE(!model_stream_captures(stream), "a query of an earlier event has ruined a capture");
}

void model_events_note_synchronize(void)
{
    clock_in_queries += sim_machine()->event_latency;
}

/* As on a device, an event that was never recorded reads as complete. */
enum sim_result model_event_query(void *handle)
{
    DRIVER_CALL(SIM_EVENT_QUERY);
    struct event *event = event_of(handle);
    if (model_vendor.query_reads_stream && event->stream)
        read_stream_of(event);
    REQUIRE(!event->captured || !model_is_capturing(event->device),
            "a query of a captured event has ruined a capture");
    if (event->captured)
        return SIM_CAPTURE_IN_THE_WAY;
    if (++clock_in_queries <= event->due)
        return SIM_NOT_READY;
    if (++event->polls >= POLLS_TO_FINISH)
        model_run_to(event->mark);
    return model_is_reached(event->mark) ? SIM_OK : SIM_NOT_READY;
}

enum sim_result model_event_destroy(void *handle)
{
    DRIVER_CALL(SIM_EVENT_DESTROY);
    event_of(handle)->destroyed = true;
    live_events--;
    return SIM_OK;
}

size_t sim_live_events(void)
{
    LOCKED;
    return live_events;
}
