#include "backend/native_stream.h"

#include "backend/fence.h"
#include "base/error.h"

#include <stdio.h>

enum {
    LEGACY_STREAM = 1,
    PER_THREAD_STREAM = 2
};

/* Fences a stream when the driver cannot tell its device. Only the stream's own device accepts it,
 * so each device is tried in turn. Vendors do not all document the error that the other devices
 * return, so no error ends the search. If no device accepts the stream, the result is the first
 * error other than MTPOOL_INVALID_ARGUMENT, if there was one. */
static mtpool_status record_where_accepted(struct mtp_device_place *place, void *stream,
                                           void **fence)
{
    int first = place->latest_stream_device;
    mtpool_status failure = MTPOOL_INVALID_ARGUMENT;
    char cause[MTP_CAUSE_SIZE] = "";
    for (int i = 0; i < place->device_count; i++) {
        int device = (first + i) % place->device_count;
        mtpool_status status = mtp_fence_record_on(place, mtp_device_bit(device), stream, fence);
        if (status == MTPOOL_OK) {
            if (device != first) {
                place->involved.reach |= mtp_device_bit(device);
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

/* Each device has a default stream, and for pinned memory the handle does not say which device is
 * meant. */
static mtp_device_set devices_of_default_stream(struct mtp_device_place *place)
{
    return place->pinned ? mtp_devices_in_use(place) : mtp_device_bit(place->home);
}

/* The driver cannot list green contexts, so we can only look at the calling thread's current
 * context. Any context other than the primary one is assumed to be green, which at worst makes a
 * fence cover more than it needs to. */
static void notice_green_context(struct mtp_device_place *place, mtp_device_set devices)
{
    const struct mtp_driver *driver = place->driver;
    if (!driver->current_context || !driver->can_record_device() || mtp_driver_begin() != MTPOOL_OK)
        return;
    int device = MTP_NO_DEVICE;
    void *current = driver->current_context();
    struct mtp_visit visit;
    if (current && current != place->devices[place->home].context &&
        driver->current_device(&device) == MTPOOL_OK && device != MTP_NO_DEVICE &&
        (devices & mtp_device_bit(device)) &&
        mtp_device_enter(place, device, &visit) == MTPOOL_OK) {
        if (current != visit.context)
            place->green |= mtp_device_bit(device);
        mtp_device_leave(&visit, MTPOOL_OK);
    }
    mtp_driver_end(MTPOOL_OK);
}

void mtp_native_stream_note_context(struct mtp_devices *devices)
{
    struct mtp_device_place *place = container_of(devices, struct mtp_device_place, involved);
    notice_green_context(place,
                         place->pinned ? mtp_all_devices(place) : mtp_device_bit(place->home));
}

/* Any use of the default stream invalidates a capture on a blocking stream. A declared capture may
 * begin at any moment, so the fence is recorded inside the capture gate. */
static mtpool_status record_default_stream(struct mtp_device_place *place, void **fence)
{
    mtp_device_set devices = devices_of_default_stream(place);
    struct mtp_gate *gate = mtp_capture_gate(devices);
    if (!mtp_gate_try_enter(gate))
        return mtp_note_cause(MTPOOL_NOT_READY,
                              "a graph capture is open, and the default stream would ruin it");
    notice_green_context(place, devices);
    mtpool_status status = mtp_fence_record_on(place, devices, NULL, fence);
    mtp_gate_leave(gate);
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

/* Asks the driver for a stream's device, and caches it. A stream outside the device's primary
 * context and its green contexts is refused, because our synchronize would not cover it. */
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
        place->involved.reach |= mtp_device_bit(*device);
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

mtpool_status mtp_native_stream_fence(void *context, void *stream, void **fence)
{
    struct mtp_device_place *place = context;
    if (is_default_stream(place->driver, stream))
        return record_default_stream(place, fence);
    /* A thread has a per-thread stream on each device, and the handle does not say which is
     * meant. */
    if (mtp_native_stream_is_per_thread(place, stream))
        return mtp_fence_record_on(place, mtp_devices_in_use(place), stream, fence);
    if (!place->driver->locate_stream)
        return record_where_accepted(place, stream, fence);

    int device = MTP_NO_DEVICE;
    mtpool_status status = device_of(place, stream, &device);
    if (status != MTPOOL_OK)
        return status;
    return mtp_fence_record_on(place, mtp_device_bit(device), stream, fence);
}

static mtpool_status check_by_locating(struct mtp_device_place *place, void *stream)
{
    int device = MTP_NO_DEVICE;
    mtpool_status status = learn_device(place, stream, &device);
    if (status != MTPOOL_NOT_READY)
        return status;
    /* The stream is capturing, so it cannot be asked now and may be on any device. Its first fence
     * will ask again. */
    *entry_of(place, stream) = 0;
    place->involved.reach = mtp_all_devices(place);
    return MTPOOL_OK;
}

int mtp_native_stream_is_per_thread(void *context, void *stream)
{
    const struct mtp_device_place *place = context;
    return place->driver->has_cuda_stream_handles && (uintptr_t)stream == PER_THREAD_STREAM;
}

/* A query of the default stream fails while any blocking stream of its device is capturing, and
 * that counts as capturing too. */
int mtp_native_stream_is_capturing(void *context, void *stream)
{
    struct mtp_device_place *place = context;
    mtp_device_set devices = is_default_stream(place->driver, stream) ? mtp_devices_in_use(place)
                                                                      : mtp_device_bit(place->home);
    mtpool_status status = MTPOOL_OK;
    for (struct mtp_visit visit; devices && status != MTPOOL_NOT_READY;)
        if (mtp_device_enter(place, mtp_next_device(&devices), &visit) == MTPOOL_OK)
            status = mtp_device_leave(
                &visit, mtp_unless_capturing(place->driver->stream_is_capturing, stream));
    return status == MTPOOL_NOT_READY;
}

/* This also adds the stream's device to the place's reach. */
mtpool_status mtp_native_stream_check(void *context, void *stream)
{
    struct mtp_device_place *place = context;
    if (is_default_stream(place->driver, stream)) {
        notice_green_context(place, devices_of_default_stream(place));
        return MTPOOL_OK;
    }
    if (place->driver->locate_stream)
        return check_by_locating(place, stream);

    void *trial = NULL;
    mtpool_status status = record_where_accepted(place, stream, &trial);
    mtp_fence_destroy(place, trial);
    return status;
}
