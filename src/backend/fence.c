/* An event belongs to one device, so a fence is a list of events: one for most streams, and more
 * when it stands for the work of several devices.
 *
 * Creating events from many threads is slow, so finished ones are kept. Each spare has a slot that
 * is emptied by an exchange, which makes one thread its owner. An event that was not seen to finish
 * is never kept: HIP forbids recording it again. */
#include "backend/fence.h"

#include "base/error.h"

#include <stdlib.h>

enum {
    LEGACY_STREAM = 1,
    PER_THREAD_STREAM = 2
};

struct mtp_fence {
    struct mtp_fence *next;
    int device;
    void *event;
    atomic_bool finished;
};

/* Puts an event behind some of the visited device's work. */
typedef mtpool_status record_fn(const struct mtp_visit *visit, void *event, void *stream);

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
    struct mtp_fence *fence = calloc(1, sizeof *fence);
    if (!fence)
        return mtp_note_cause(MTPOOL_DRIVER_ERROR, "no host memory for a fence");
    fence->device = visit->device;
    mtpool_status status = visit->driver->event_create(&fence->event);
    if (status == MTPOOL_OK)
        *created = fence;
    else
        free(fence);
    return status;
}

static void discard(struct mtp_device_place *place, struct mtp_fence *fence)
{
    struct mtp_visit visit;
    if (mtp_device_enter(place, fence->device, &visit) == MTPOOL_OK) {
        place->driver->event_destroy(fence->event);
        mtp_device_leave(&visit, MTPOOL_OK);
    }
    free(fence);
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

/* An event recorded inside a capture would become part of the graph, and never finish. */
static mtpool_status record_stream(const struct mtp_visit *visit, void *event, void *stream)
{
    const struct mtp_driver *driver = visit->driver;
    bool capturing = false;
    mtpool_status status =
        driver->stream_is_capturing ? driver->stream_is_capturing(stream, &capturing) : MTPOOL_OK;
    if (status != MTPOOL_OK)
        return status;
    if (capturing)
        return mtp_note_cause(MTPOOL_NOT_READY, "the stream is capturing a graph");
    return driver->event_record(event, stream);
}

static mtpool_status record_whole_device(const struct mtp_visit *visit, void *event, void *stream)
{
    (void)stream;
    return visit->driver->event_record_device(event, visit->context);
}

/* An event whose record failed reads as finished, so it must not become part of a fence. */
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
        status = record(&visit, part->event, stream);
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

/* For a driver that cannot name a stream's device: only that device accepts the stream. */
static mtpool_status record_where_accepted(struct mtp_device_place *place, void *stream,
                                           void **fence)
{
    int first = place->latest_stream_device;
    mtpool_status status = MTPOOL_INVALID_ARGUMENT;
    for (int i = 0; i < place->device_count && status == MTPOOL_INVALID_ARGUMENT; i++) {
        int device = (first + i) % place->device_count;
        status = record_on_each(place, mtp_device_bit(device), record_stream, stream, fence);
        if (status == MTPOOL_OK && device != first) {
            place->reach |= mtp_device_bit(device);
            place->latest_stream_device = device;
        }
    }
    return status;
}

static bool is_default_stream(const struct mtp_driver *driver, const void *stream)
{
    return !stream || (driver->has_cuda_stream_handles && (uintptr_t)stream == LEGACY_STREAM);
}

static mtpool_status locate(const struct mtp_driver *driver, void *stream, int *device,
                            void **context)
{
    *context = NULL;
    mtpool_status status = mtp_driver_begin();
    if (status != MTPOOL_OK)
        return status;
    return mtp_driver_end(mtp_never_out_of_memory(driver->locate_stream(stream, device, context)));
}

mtpool_status mtp_fence_record(void *context, void *stream, void **fence)
{
    struct mtp_device_place *place = context;
    if (is_default_stream(place->driver, stream)) {
        /* Each device has one, and for pinned memory the handle does not say whose is meant. */
        mtp_device_set devices =
            place->pinned ? mtp_devices_in_use(place) : mtp_device_bit(place->home);
        return record_on_each(place, devices, record_stream, stream, fence);
    }
    if (!place->driver->locate_stream)
        return record_where_accepted(place, stream, fence);

    int device;
    void *stream_context;
    mtpool_status status = locate(place->driver, stream, &device, &stream_context);
    if (status != MTPOOL_OK)
        return status;
    return record_on_each(place, mtp_device_bit(device), record_stream, stream, fence);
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

/* A synchronize covers one context of each device, and so no stream of another. */
static mtpool_status admit_located(struct mtp_device_place *place, void *stream)
{
    int device;
    void *stream_context;
    struct mtp_visit visit;
    mtpool_status status = locate(place->driver, stream, &device, &stream_context);
    if (status == MTPOOL_OK)
        status = mtp_device_enter(place, device, &visit);
    if (status != MTPOOL_OK)
        return status;
    if (stream_context == visit.context)
        place->reach |= mtp_device_bit(device);
    else
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                                "the stream is not in the primary context of device %d", device);
    return mtp_device_leave(&visit, status);
}

/* Also widens the place's reach to the stream's device. */
mtpool_status mtp_fence_check_stream(void *context, void *stream)
{
    struct mtp_device_place *place = context;
    if (place->driver->has_cuda_stream_handles && (uintptr_t)stream == PER_THREAD_STREAM)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "the per-thread default stream is another stream on each thread; "
                              "create a stream and attach that");
    if (is_default_stream(place->driver, stream))
        return MTPOOL_OK;
    if (place->driver->locate_stream)
        return admit_located(place, stream);

    void *trial = NULL;
    mtpool_status status = record_where_accepted(place, stream, &trial);
    mtp_fence_destroy(place, trial);
    return status;
}
