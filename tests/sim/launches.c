/* Puts kernels, copies and fills on streams. */
#include "sim/queues.h"
#include "sim/regions.h"

static int device_of(const struct model_queue *queue)
{
    return queues_context(queue) % SIM_MAX_DEVICES;
}

static void require_reach(struct model_span span)
{
    if (!span.width || span.user == MODEL_PAGEABLE)
        return;
    size_t size = (span.rows - 1) * span.pitch + span.width;
    REQUIRE(model_can_reach(span.user, span.start, size), "device %d cannot reach %zu bytes at %p",
            span.user, size, (void *)span.start);
}

static void check_write_through_alias(void *queue, struct model_span alias)
{
    races_check(queue, &(struct work){.written = alias});
}

void launches_submit(struct model_queue *queue, struct work work)
{
    require_reach(work.written);
    require_reach(work.read);
    races_check(queue, &work);
    virtual_for_each_alias(work.written, check_write_through_alias, queue);
    if (queue->capture)
        captures_add(queue, work);
    else
        queues_add(queue, work);
}

void sim_launch(void *stream, const void *address, size_t size)
{
    LOCKED;
    struct model_queue *queue = streams_queue(stream);
    struct work work = {.kind = WORK_KERNEL, .written = model_bytes(address, size)};
    work.written.user = device_of(queue);
    streams_apply_implicit_order(queue);
    launches_submit(queue, work);
}

enum sim_result model_launch(void *stream, uint64_t nanoseconds)
{
    DRIVER_CALL(SIM_LAUNCH);
    struct model_queue *queue = streams_queue(stream);
    TRY(streams_prepare(queue));
    launches_submit(queue, (struct work){.kind = nanoseconds ? WORK_DELAY : WORK_KERNEL,
                                         .duration = nanoseconds});
    return SIM_OK;
}

/* The driver copies plain memory between any devices. Virtual memory it leaves to the stream's
 * device, unless it is told that the copy is between peers. */
static int copier_of(uintptr_t address, const struct model_queue *queue, enum model_copy_kind kind)
{
    struct model_extent extent = model_extent_at(address);
    if (extent.device == MODEL_PAGEABLE) {
        REQUIRE(!virtual_is_reserved(address), "a copy touches %p, which is not mapped",
                (void *)address);
        return MODEL_PAGEABLE;
    }
    if (extent.device == MODEL_PINNED || (extent.is_virtual && kind != MODEL_COPY_BETWEEN_PEERS))
        return device_of(queue);
    return extent.device;
}

static bool is_on_host(struct model_span span)
{
    int device = model_extent_at(span.start).device;
    return device == MODEL_PINNED || device == MODEL_PAGEABLE;
}

/* The least that the runtime's rules on synchronization promise. */
static bool copy_blocks(struct model_span to, struct model_span from, enum model_copy_kind kind)
{
    if (to.user == MODEL_PAGEABLE || (is_on_host(to) && is_on_host(from)))
        return true;
    return kind == MODEL_COPY_SYNC && (is_on_host(to) || is_on_host(from));
}

enum sim_result model_copy(void *stream, struct model_span to, struct model_span from,
                           enum model_copy_kind kind)
{
    DRIVER_CALL(SIM_LAUNCH);
    if (!to.width || !to.rows)
        return SIM_OK;
    if (to.pitch < to.width || from.pitch < from.width)
        return SIM_INVALID_VALUE;
    struct model_queue *queue = streams_queue(stream);
    TRY(streams_prepare(queue));
    to.user = copier_of(to.start, queue, kind);
    from.user = copier_of(from.start, queue, kind);
    bool blocks = !queue->capture && copy_blocks(to, from, kind);
    struct work work = {.kind = WORK_COPY, .written = to, .read = from};
    if (from.user == MODEL_PAGEABLE && !blocks && !queue->capture)
        transfers_stage(&work);
    launches_submit(queue, work);
    return blocks ? queues_wait_for(queues_end(queue)) : SIM_OK;
}

enum sim_result model_fill(void *stream, struct model_span to, unsigned char byte)
{
    DRIVER_CALL(SIM_LAUNCH);
    if (!to.width || !to.rows)
        return SIM_OK;
    if (to.pitch < to.width)
        return SIM_INVALID_VALUE;
    struct model_queue *queue = streams_queue(stream);
    TRY(streams_prepare(queue));
    to.user = device_of(queue);
    launches_submit(queue, (struct work){.kind = WORK_FILL, .written = to, .byte = byte});
    return SIM_OK;
}
