/* Queues of work, and when it finishes.
 *
 * A stream is a handle to a queue, which outlives it until its work has finished. Positions in a
 * queue only grow, also from one owner to the next, so an old mark stays reached. */
#include "sim/queues.h"

#include <stdlib.h>

enum {
    MAX_LAG = 64,
    /* The first queues are each device's default stream, then those that join a whole device,
     * then the default streams of the created and the green contexts. */
    FIRST_JOINING_QUEUE = SIM_MAX_DEVICES,
    FIRST_CREATED_QUEUE = MODEL_CREATED,
    FIRST_FREE_QUEUE = MODEL_CONTEXTS
};

struct model_queue queues[MAX_QUEUES];
size_t queue_count = FIRST_FREE_QUEUE;

/* Unfinished work that waits for the clock or for another process. Neither wakes a sleeper. */
static size_t polled_work;

int queues_context(const struct model_queue *queue)
{
    if (queue->kind != MODEL_STREAM_DEFAULT)
        return queue->context;
    int index = (int)(queue - queues);
    return index >= FIRST_CREATED_QUEUE ? index : index % SIM_MAX_DEVICES;
}

bool queues_belongs_to(int device, const struct model_queue *queue)
{
    return model_regular_context(queues_context(queue)) == device;
}

struct model_queue *queues_default(int context)
{
    return &queues[context];
}

struct model_queue *queues_vacant(void)
{
    for (size_t i = FIRST_FREE_QUEUE; i < queue_count; i++)
        if (!queues[i].has_handle && !queues[i].first)
            return &queues[i];
    if (queue_count < MAX_QUEUES)
        return &queues[queue_count++];
    for (size_t i = FIRST_FREE_QUEUE; i < queue_count; i++)
        if (!queues[i].has_handle && queues_run_to(queues_end(&queues[i])))
            return &queues[i];
    model_misuse("too many streams for the simulator");
}

void work_append(struct work **first, struct work **last, struct work work)
{
    struct work *copy = model_new(sizeof *copy);
    *copy = work;
    copy->next = NULL;
    *(*first ? &(*last)->next : first) = copy;
    *last = copy;
}

void work_free_list(struct work *first)
{
    for (struct work *work = first, *next; work; work = next) {
        next = work->next;
        free(work);
    }
}

static bool is_polled(const struct work *work)
{
    return work->kind == WORK_DELAY || work->kind == WORK_WAIT_FOR_SIGNAL;
}

static bool may_finish(const struct work *work)
{
    if (work->kind == WORK_DELAY)
        return model_nanoseconds() >= work->deadline;
    if (work->kind == WORK_WAIT_FOR_SIGNAL)
        return signal_has_passed(work->signal, work->record, true);
    return queues_run_to(work->awaited);
}

static void finish_first(struct model_queue *queue)
{
    struct work *work = queue->first;
    if (work->kind == WORK_COPY || work->kind == WORK_FILL)
        transfers_perform(work);
    if (work->signal)
        signal_finish(work);
    polled_work -= is_polled(work);
    queue->first = work->next;
    queue->finished++;
    free(work->staged);
    free(work);
}

bool queues_run_to(struct model_mark mark)
{
    while (mark.queue && !queues_is_reached(mark)) {
        REQUIRE(mark.queue->first, "a mark lies past the end of its queue");
        if (mark.queue->held || !may_finish(mark.queue->first))
            return false;
        finish_first(mark.queue);
    }
    return true;
}

enum sim_result queues_wait_for(struct model_mark mark)
{
    while (!model_is_lost() && !queues_run_to(mark)) {
        if (polled_work > 0)
            model_sleep_briefly();
        else
            model_sleep();
    }
    return model_is_lost() ? SIM_DEVICE_LOST : SIM_OK;
}

void queues_add(struct model_queue *queue, struct work work)
{
    work.position = ++queue->queued;
    if (work.kind == WORK_DELAY) {
        uint64_t now = model_nanoseconds();
        work.deadline = (now > queue->delayed_until ? now : queue->delayed_until) + work.duration;
        queue->delayed_until = work.deadline;
    }
    polled_work += is_polled(&work);
    queue->polls = 0;
    work_append(&queue->first, &queue->last, work);
    if (queue->queued > MAX_LAG)
        queues_run_to((struct model_mark){queue, queue->queued - MAX_LAG});
}

void queues_await(struct model_queue *waiter, struct model_mark mark)
{
    if (mark.queue != waiter && !queues_is_reached(mark))
        queues_add(waiter, (struct work){.kind = WORK_WAIT, .awaited = mark});
}

struct model_mark queues_mark_device(int device)
{
    /* Nothing but a created context's default stream can join its work without joining others'. */
    struct model_queue *joining =
        &queues[device >= MODEL_CREATED ? device : FIRST_JOINING_QUEUE + device];
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        if (queue->first && queues_belongs_to(device, queue))
            queues_await(joining, queues_end(queue));
    return queues_end(joining);
}
