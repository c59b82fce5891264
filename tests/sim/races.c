/* Finds unfinished work that shares memory with new work, and that nothing orders before it.
 *
 * A wait stays in its queue until what it waits for has finished. So the waits that are still
 * queued give the whole order of the unfinished work, and they are searched only when two pieces of
 * it overlap. */
#include "sim/queues.h"

static uint64_t last_search;

static uintptr_t end_of(struct model_span span)
{
    return span.start + (span.rows - 1) * span.pitch + span.width;
}

static bool overlaps_row(struct model_span span, uintptr_t start, size_t size)
{
    uintptr_t first_end = span.start + span.width;
    size_t row = start < first_end ? 0 : (start - first_end) / span.pitch + 1;
    return row < span.rows && span.start + row * span.pitch < start + size;
}

static bool overlap(struct model_span a, struct model_span b)
{
    if (!a.width || !b.width || a.start >= end_of(b) || b.start >= end_of(a))
        return false;
    for (size_t row = 0; row < a.rows; row++)
        if (overlaps_row(b, a.start + row * a.pitch, a.width))
            return true;
    return false;
}

static bool touches(const struct work *work, struct model_span span)
{
    return overlap(work->written, span) || overlap(work->read, span);
}

bool races_list_touches(const struct work *list, struct model_span span)
{
    for (const struct work *work = list; work; work = work->next)
        if (touches(work, span))
            return true;
    return false;
}

bool races_is_busy(struct model_span span)
{
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        if (races_list_touches(queue->first, span))
            return true;
    return false;
}

static void note_preceding(struct model_mark mark)
{
    struct model_queue *queue = mark.queue;
    if (queue->search != last_search) {
        queue->search = last_search;
        queue->preceding = 0;
        queue->unsearched = queue->first;
    }
    if (mark.position <= queue->preceding)
        return;
    queue->preceding = mark.position;
    while (queue->unsearched && queue->unsearched->position <= queue->preceding) {
        const struct work *work = queue->unsearched;
        queue->unsearched = work->next;
        if (work->kind == WORK_WAIT)
            note_preceding(work->awaited);
    }
}

bool races_follows(struct model_queue *queue, struct model_mark mark)
{
    last_search++;
    note_preceding(queues_end(queue));
    return mark.queue->search == last_search && mark.queue->preceding >= mark.position;
}

static void check_against(struct model_queue *queue, const struct work *work,
                          struct model_queue *other)
{
    if (other == queue)
        return;
    const struct work *latest = NULL;
    for (const struct work *earlier = other->first; earlier; earlier = earlier->next)
        if (touches(earlier, work->written) || overlap(earlier->written, work->read))
            latest = earlier;
    if (!latest || races_follows(queue, (struct model_mark){other, latest->position}))
        return;
    struct model_span span = touches(latest, work->written) ? work->written : work->read;
    model_misuse("early reuse: another stream has not finished with %zu bytes at %p",
                 (size_t)(end_of(span) - span.start), (void *)span.start);
}

void races_check(struct model_queue *queue, const struct work *work)
{
    if (!work->written.width || !sim_machine()->races_are_misuse)
        return;
    if (queue->capture)
        for (struct model_queue *other = queue->capture->branches; other;
             other = other->next_branch)
            check_against(queue->branch, work, other);
    else
        for (struct model_queue *other = queues; other < queues + queue_count; other++)
            check_against(queue, work, other);
}

bool sim_is_busy(const void *address, size_t size)
{
    LOCKED;
    return races_is_busy(model_bytes(address, size));
}
