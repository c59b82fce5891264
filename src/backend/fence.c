/* A fence tells the pool when the work that was queued before it has finished. It is made of the
 * driver's events. An event belongs to one device, so a fence is a list of *parts*, each with one
 * event. It has one part for most streams, and several if it stands for work on several devices.
 *
 * A fence does not keep its stream's handle, so the program may destroy the stream once the fence
 * has been recorded. The fence still finishes with the stream's work. HIP's events do refer to
 * their stream, so there the event that we query is recorded on a *relay*, a stream of our own that
 * waits for the program's (relay.c). Only a driver that needs relays has `stream_create`.
 *
 * Creating events from many threads is slow, so finished events are kept as spares. A thread takes
 * a spare by an atomic exchange on its slot, so each spare gets only one owner. An event that was
 * not seen to finish is never kept, because HIP forbids recording it again.
 *
 * A CUDA green context is a share of a device's processors within the primary context, so a
 * fence on the whole device covers its work. We never create an event in a green context,
 * because such a context may be current on only one thread, and the program may destroy it while
 * a fence still exists. */
#include "backend/fence.h"

#include "backend/relay.h"
#include "base/error.h"
#include "base/meta.h"

struct mtp_fence {
    struct mtp_fence *next;
    int device;
    void *event;
    /* For a relayed fence, the event on the program's stream. It is never queried, and finishes
     * before `event`. */
    void *handover;
    atomic_bool finished;
};

/* Records `part->event` on the device that `visit` has made current, after the work of `stream`
 * or of the whole device. */
typedef mtpool_status record_fn(struct mtp_device_place *place, const struct mtp_visit *visit,
                                struct mtp_fence *part, void *stream);

static struct mtp_fence *take_spare(struct mtp_device *device)
{
    struct mtp_fence *spare = NULL;
    for (size_t i = 0; i < MTP_SPARE_FENCES && !spare; i++)
        if (device->spare_fences[i])
            spare = atomic_exchange(&device->spare_fences[i], NULL);
    return spare;
}

static bool keep_spare(struct mtp_device *device, struct mtp_fence *fence)
{
    for (size_t i = 0; i < MTP_SPARE_FENCES; i++) {
        struct mtp_fence *empty = NULL;
        if (!device->spare_fences[i] &&
            atomic_compare_exchange_strong(&device->spare_fences[i], &empty, fence))
            return true;
    }
    return false;
}

static mtpool_status create(const struct mtp_visit *visit, struct mtp_fence **created)
{
    struct mtp_fence *fence = mtp_meta_alloc(&mtp_process_meta, sizeof *fence);
    if (!fence)
        return mtp_note_cause(MTPOOL_DRIVER_ERROR, "no host memory for a fence");
    fence->device = visit->device;
    mtpool_status status = visit->driver->event_create(&fence->event);
    if (status == MTPOOL_OK)
        *created = fence;
    else
        mtp_meta_free(&mtp_process_meta, fence, sizeof *fence);
    return status;
}

static void discard(struct mtp_device_place *place, struct mtp_fence *fence)
{
    struct mtp_visit visit;
    if (mtp_device_enter(place, fence->device, &visit) == MTPOOL_OK) {
        place->driver->event_destroy(fence->event);
        if (fence->handover)
            place->driver->event_destroy(fence->handover);
        mtp_device_leave(&visit, MTPOOL_OK);
    }
    mtp_meta_free(&mtp_process_meta, fence, sizeof *fence);
}

void mtp_fence_destroy(void *context, void *fence)
{
    struct mtp_device_place *place = context;
    for (struct mtp_fence *part = fence, *next; part; part = next) {
        next = part->next;
        if (!part->finished || !keep_spare(&place->devices[part->device], part))
            discard(place, part);
    }
}

void mtp_fence_destroy_spares(struct mtp_device_place *place)
{
    for (int device = 0; device < place->device_count; device++)
        for (struct mtp_fence *spare; (spare = take_spare(&place->devices[device]));)
            discard(place, spare);
}

/* An event that is recorded during a capture never finishes, and querying it invalidates the
 * capture. Recording it is harmless, though, so a second check afterwards is enough to catch a
 * capture that began after the first check. */
static mtpool_status record_outside_capture(const struct mtp_driver *driver, void *event,
                                            void *stream)
{
    mtpool_status status = mtp_unless_capturing(driver->stream_is_capturing, stream);
    if (status == MTPOOL_OK)
        status = driver->event_record(event, stream);
    return status == MTPOOL_OK ? mtp_unless_capturing(driver->stream_is_capturing, stream) : status;
}

static mtpool_status record_whole_device(struct mtp_device_place *place,
                                         const struct mtp_visit *visit, struct mtp_fence *part,
                                         void *stream)
{
    (void)stream;
    return place->driver->event_record_device(part->event, visit->context);
}

static mtpool_status record_relayed(struct mtp_device_place *place, const struct mtp_visit *visit,
                                    struct mtp_fence *part, void *stream)
{
    const struct mtp_driver *driver = place->driver;
    mtpool_status status = part->handover ? MTPOOL_OK : driver->event_create(&part->handover);
    if (status == MTPOOL_OK)
        status = record_outside_capture(driver, part->handover, stream);
    if (status != MTPOOL_OK)
        return status;
    return mtp_relay_record(visit, &place->devices[part->device], stream, part->handover,
                            part->event);
}

static bool has_green_context(const struct mtp_device_place *place, int device)
{
    return (place->green & mtp_device_bit(device)) != 0;
}

static mtpool_status record_stream(struct mtp_device_place *place, const struct mtp_visit *visit,
                                   struct mtp_fence *part, void *stream)
{
    if (place->driver->stream_create)
        return record_relayed(place, visit, part, stream);
    mtpool_status status = record_outside_capture(place->driver, part->event, stream);
    if (status != MTPOOL_INVALID_ARGUMENT || !has_green_context(place, part->device))
        return status;

    /* cuda.h does not promise that a green context's stream accepts an event of the primary
     * context. This stream has refused it, so the whole device is fenced instead. */
    struct mtp_gate *gate = mtp_capture_gate(mtp_device_bit(part->device));
    if (!mtp_gate_try_enter(gate))
        return mtp_note_cause(MTPOOL_NOT_READY,
                              "a graph capture is open, and fencing a green context would ruin it");
    status = record_whole_device(place, visit, part, stream);
    mtp_gate_leave(gate);
    return status;
}

/* The default stream is never destroyed and cannot capture, so it needs no relay. But each green
 * context has its own default stream under the same handle, and only a device fence covers them
 * all. */
static mtpool_status record_default(struct mtp_device_place *place, const struct mtp_visit *visit,
                                    struct mtp_fence *part, void *stream)
{
    if (!has_green_context(place, part->device))
        return record_outside_capture(place->driver, part->event, stream);
    mtpool_status status = mtp_unless_capturing(place->driver->stream_is_capturing, stream);
    return status == MTPOOL_OK ? record_whole_device(place, visit, part, stream) : status;
}

/* Adds an event for one device to `list`. An event whose recording failed would read as finished,
 * so it is destroyed instead. */
static mtpool_status add_event(struct mtp_device_place *place, int device, record_fn *record,
                               void *stream, struct mtp_fence **list)
{
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, device, &visit);
    if (status != MTPOOL_OK)
        return status;
    struct mtp_fence *part = take_spare(&place->devices[device]);
    if (!part)
        status = create(&visit, &part);
    if (part) {
        part->finished = false;
        status = record(place, &visit, part, stream);
        if (status == MTPOOL_OK) {
            part->next = *list;
            *list = part;
        } else {
            discard(place, part);
        }
    }
    return mtp_device_leave(&visit, status);
}

static mtpool_status record_on_each(struct mtp_device_place *place, mtp_device_set devices,
                                    record_fn *record, void *stream, void **fence)
{
    struct mtp_fence *list = NULL;
    mtpool_status status = MTPOOL_OK;
    while (devices && status == MTPOOL_OK)
        status = add_event(place, mtp_next_device(&devices), record, stream, &list);
    if (status == MTPOOL_OK)
        *fence = list;
    else
        mtp_fence_destroy(place, list);
    return mtp_never_out_of_memory(status);
}

mtpool_status mtp_fence_record_on(struct mtp_device_place *place, mtp_device_set devices,
                                  void *stream, void **fence)
{
    return record_on_each(place, devices, stream ? record_stream : record_default, stream, fence);
}

mtpool_status mtp_fence_record_device(void *context, void **fence)
{
    struct mtp_device_place *place = context;
    return record_on_each(place, mtp_devices_in_use(place), record_whole_device, NULL, fence);
}

mtpool_status mtp_fence_query(void *context, void *fence)
{
    struct mtp_device_place *place = context;
    for (struct mtp_fence *part = fence; part; part = part->next) {
        if (part->finished)
            continue;
        struct mtp_visit visit;
        mtpool_status status = mtp_device_enter(place, part->device, &visit);
        if (status == MTPOOL_OK)
            status = mtp_device_leave(&visit, place->driver->event_query(part->event));
        if (status != MTPOOL_OK)
            return mtp_never_out_of_memory(status);
        part->finished = true;
    }
    return MTPOOL_OK;
}
