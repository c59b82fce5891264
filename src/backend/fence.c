/* An event belongs to one device, so a fence is a list of events: one for most streams, and more
 * when it stands for the work of several devices.
 *
 * Creating events from many threads is slow, so finished ones are kept. Each spare has a slot that
 * is emptied by an exchange, which makes one thread its owner. An event that was not seen to finish
 * is never kept: HIP forbids recording it again.
 *
 * CUDA's green contexts lie inside the primary one, whose device fence covers them. No event is
 * made in one: it may be current on only one thread, and may be destroyed while a fence lives. */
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

    /* cuda.h does not promise that a green stream takes an event of the primary context. */
    if (!mtp_gate_try_enter(&mtp_capture_gate))
        return mtp_note_cause(MTPOOL_NOT_READY,
                              "a graph capture is open, and fencing a green context would ruin it");
    status = record_whole_device(place, visit, part, stream);
    mtp_gate_leave(&mtp_capture_gate);
    return status;
}

/* It is never destroyed and cannot capture, so it needs no relay. But each green context has one of
 * its own under the same handle, and only a device fence covers them all. */
static mtpool_status record_default(struct mtp_device_place *place, const struct mtp_visit *visit,
                                    struct mtp_fence *part, void *stream)
{
    if (!has_green_context(place, part->device))
        return record_outside_capture(place->driver, part->event, stream);
    mtpool_status status = mtp_unless_capturing(place->driver->stream_is_capturing, stream);
    return status == MTPOOL_OK ? record_whole_device(place, visit, part, stream) : status;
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

/* Each device has one, and for pinned memory the handle does not say whose is meant. */
static mtp_device_set devices_of_default_stream(struct mtp_device_place *place)
{
    return place->pinned ? mtp_devices_in_use(place) : mtp_device_bit(place->home);
}

/* The driver does not list green contexts, so the calling thread's is all there is to go by. Any
 * context but the primary one is taken for green, which at worst widens a fence. */
static void notice_green_context(struct mtp_device_place *place, mtp_device_set devices)
{
    const struct mtp_driver *driver = place->driver;
    if (!driver->current_context || !driver->can_record_device() || mtp_driver_begin() != MTPOOL_OK)
        return;
    int device = MTP_NO_DEVICE;
    void *current = driver->current_context();
    struct mtp_visit visit;
    if (current && driver->current_device(&device) == MTPOOL_OK && device != MTP_NO_DEVICE &&
        (devices & mtp_device_bit(device)) &&
        mtp_device_enter(place, device, &visit) == MTPOOL_OK) {
        if (current != visit.context)
            place->green |= mtp_device_bit(device);
        mtp_device_leave(&visit, MTPOOL_OK);
    }
    mtp_driver_end(MTPOOL_OK);
}

/* Any use of it ruins a capture on a blocking stream, and a declared one may begin at any moment.
 */
static mtpool_status record_default_stream(struct mtp_device_place *place, void **fence)
{
    if (!mtp_gate_try_enter(&mtp_capture_gate))
        return mtp_note_cause(MTPOOL_NOT_READY,
                              "a graph capture is open, and the default stream would ruin it");
    mtp_device_set devices = devices_of_default_stream(place);
    notice_green_context(place, devices);
    mtpool_status status = record_on_each(place, devices, record_default, NULL, fence);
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

static mtpool_status locate(struct mtp_device_place *place, void *stream,
                            struct mtp_stream_location *location)
{
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status == MTPOOL_OK)
        status = mtp_device_leave(&visit, place->driver->locate_stream(stream, location));
    return mtp_never_out_of_memory(status);
}

/* A synchronize covers the primary context and its green ones, and no stream of another. */
static mtpool_status learn_device(struct mtp_device_place *place, void *stream, int *device)
{
    struct mtp_stream_location location = {.device = MTP_NO_DEVICE};
    struct mtp_visit visit;
    mtpool_status status = locate(place, stream, &location);
    *device = location.device;
    if (status == MTPOOL_OK)
        status = mtp_device_enter(place, *device, &visit);
    if (status != MTPOOL_OK)
        return status;
    if (location.context == visit.context) {
        if (location.is_green)
            place->green |= mtp_device_bit(*device);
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
    if (is_default_stream(place->driver, stream)) {
        notice_green_context(place, devices_of_default_stream(place));
        return MTPOOL_OK;
    }
    if (place->driver->locate_stream)
        return admit_located(place, stream);

    void *trial = NULL;
    mtpool_status status = record_where_accepted(place, stream, &trial);
    mtp_fence_destroy(place, trial);
    return status;
}
