/* An event belongs to one device, so a fence is a list of events: one for most streams, and more
 * when it stands for the work of several devices.
 *
 * Creating events from many threads is slow, so finished ones are kept. Each spare has a slot that
 * is emptied by an exchange, which makes one thread its owner. An event that was not seen to finish
 * is never kept: HIP forbids recording it again. */
#include "backend/fence.h"

#include "backend/relay.h"
#include "base/error.h"
#include "base/gate.h"
#include "base/meta.h"

#include <stdio.h>

enum {
    LEGACY_STREAM = 1,
    PER_THREAD_STREAM = 2
};

struct mtp_fence {
    struct mtp_fence *next;
    int device;
    void *event;
    void *handover; /* if it has been relayed: never queried, and finished before `event` */
    atomic_bool finished;
};

/* Puts the part's event behind some of the visited device's work. */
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

/* An event recorded inside a capture never finishes, and querying it ruins the capture. Recording
 * it does no harm, so the second look is enough for a capture that began after the first. */
static mtpool_status record_outside_capture(const struct mtp_driver *driver, void *event,
                                            void *stream)
{
    mtpool_status status = mtp_unless_capturing(driver->stream_is_capturing, stream);
    if (status == MTPOOL_OK)
        status = driver->event_record(event, stream);
    return status == MTPOOL_OK ? mtp_unless_capturing(driver->stream_is_capturing, stream) : status;
}

static mtpool_status record_stream(struct mtp_device_place *place, const struct mtp_visit *visit,
                                   struct mtp_fence *part, void *stream)
{
    /* A default stream is never destroyed and cannot capture, so it needs no relay. */
    const struct mtp_driver *driver = place->driver;
    if (!driver->stream_create || !stream)
        return record_outside_capture(driver, part->event, stream);

    mtpool_status status = part->handover ? MTPOOL_OK : driver->event_create(&part->handover);
    if (status == MTPOOL_OK)
        status = record_outside_capture(driver, part->handover, stream);
    if (status != MTPOOL_OK)
        return status;
    return mtp_relay_record(visit, &place->devices[part->device], stream, part->handover,
                            part->event);
}

static mtpool_status record_whole_device(struct mtp_device_place *place,
                                         const struct mtp_visit *visit, struct mtp_fence *part,
                                         void *stream)
{
    (void)stream;
    return place->driver->event_record_device(part->event, visit->context);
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

/* For a driver that cannot name a stream's device: only that device accepts the stream. Not every
 * vendor says how the others refuse it, so no failure ends the search. If none accepts, the answer
 * is the first failure that was more than a refusal. */
static mtpool_status record_where_accepted(struct mtp_device_place *place, void *stream,
                                           void **fence)
{
    int first = place->latest_stream_device;
    mtpool_status failure = MTPOOL_INVALID_ARGUMENT;
    char cause[MTP_CAUSE_SIZE] = "";
    for (int i = 0; i < place->device_count; i++) {
        int device = (first + i) % place->device_count;
        mtpool_status status =
            record_on_each(place, mtp_device_bit(device), record_stream, stream, fence);
        if (status == MTPOOL_OK) {
            if (device != first) {
                place->reach |= mtp_device_bit(device);
                place->latest_stream_device = device;
            }
            return MTPOOL_OK;
        }
        if (failure == MTPOOL_INVALID_ARGUMENT) {
            failure = status;
            snprintf(cause, sizeof cause, "%s", mtp_cause());
        }
    }
    return mtp_note_cause(failure, "%s", cause);
}

static bool is_default_stream(const struct mtp_driver *driver, const void *stream)
{
    return !stream || (driver->has_cuda_stream_handles && (uintptr_t)stream == LEGACY_STREAM);
}

/* Any use of it ruins a capture on a blocking stream, and a declared one may begin at any moment.
 */
static mtpool_status record_default_stream(struct mtp_device_place *place, void **fence)
{
    if (!mtp_gate_try_enter(&mtp_capture_gate))
        return mtp_note_cause(MTPOOL_NOT_READY,
                              "a graph capture is open, and the default stream would ruin it");
    /* Each device has one, and for pinned memory the handle does not say whose is meant. */
    mtp_device_set devices =
        place->pinned ? mtp_devices_in_use(place) : mtp_device_bit(place->home);
    mtpool_status status = record_on_each(place, devices, record_stream, NULL, fence);
    mtp_gate_leave(&mtp_capture_gate);
    return status;
}

static _Atomic uint64_t *entry_of(struct mtp_device_place *place, const void *stream)
{
    uint64_t hash = (uintptr_t)stream * UINT64_C(0x9e3779b97f4a7c15);
    return &place->known_streams[hash >> (64 - MTP_KNOWN_STREAM_BITS)];
}

static uint64_t key_of(const void *stream)
{
    return (uint64_t)(uintptr_t)stream * MTP_MAX_DEVICES;
}

static mtpool_status locate(struct mtp_device_place *place, void *stream, int *device,
                            void **context)
{
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status == MTPOOL_OK)
        status = mtp_device_leave(&visit, place->driver->locate_stream(stream, device, context));
    return mtp_never_out_of_memory(status);
}

/* A synchronize covers one context of each device, and so no stream of another. */
static mtpool_status learn_device(struct mtp_device_place *place, void *stream, int *device)
{
    void *stream_context = NULL;
    struct mtp_visit visit;
    mtpool_status status = locate(place, stream, device, &stream_context);
    if (status == MTPOOL_OK)
        status = mtp_device_enter(place, *device, &visit);
    if (status != MTPOOL_OK)
        return status;
    if (stream_context == visit.context) {
        place->reach |= mtp_device_bit(*device);
        *entry_of(place, stream) = key_of(stream) + (uint64_t)*device;
    } else {
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                                "the stream is not in the primary context of device %d", *device);
    }
    return mtp_device_leave(&visit, status);
}

static mtpool_status device_of(struct mtp_device_place *place, void *stream, int *device)
{
    uint64_t known = *entry_of(place, stream) - key_of(stream);
    if (known >= MTP_MAX_DEVICES)
        return learn_device(place, stream, device);
    *device = (int)known;
    return MTPOOL_OK;
}

mtpool_status mtp_fence_record(void *context, void *stream, void **fence)
{
    struct mtp_device_place *place = context;
    if (is_default_stream(place->driver, stream))
        return record_default_stream(place, fence);
    if (!place->driver->locate_stream)
        return record_where_accepted(place, stream, fence);

    int device = MTP_NO_DEVICE;
    mtpool_status status = device_of(place, stream, &device);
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

static mtpool_status admit_located(struct mtp_device_place *place, void *stream)
{
    int device = MTP_NO_DEVICE;
    mtpool_status status = learn_device(place, stream, &device);
    if (status != MTPOOL_NOT_READY)
        return status;
    /* It is capturing, and may be on any device. Its first fence asks again. */
    *entry_of(place, stream) = 0;
    place->reach = mtp_all_devices(place);
    return MTPOOL_OK;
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
