/* Opens and closes a device place, and fills its mtpool_backend table. The calls that allocate and
 * synchronize are here; those for streams and fences are in native_stream.c and fence.c. */
#include "backend/fence.h"
#include "backend/host.h"
#include "backend/native_stream.h"
#include "backend/pinned.h"
#include "backend/relay.h"
#include "backend/vendors.h"
#include "base/error.h"
#include "base/meta.h"

static size_t place_size(int devices)
{
    return sizeof(struct mtp_device_place) +
           (size_t)devices * sizeof *((struct mtp_device_place *)NULL)->devices;
}

static mtpool_status device_free(void *context, void *base, size_t size)
{
    struct mtp_device_place *place = context;
    const struct mtp_driver *driver = place->driver;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return mtp_unless_exiting(status);
    status = place->registers ? mtp_pinned_free(driver, base, size)
             : place->pinned  ? driver->free_pinned(base)
                              : driver->free(base);
    return mtp_device_leave(&visit, status);
}

static mtpool_status device_alloc(void *context, size_t size, void **base)
{
    struct mtp_device_place *place = context;
    const struct mtp_driver *driver = place->driver;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return status;
    status = place->registers ? mtp_pinned_alloc(driver, size, base)
             : place->pinned  ? driver->alloc_pinned(size, base)
                              : driver->alloc(size, base);
    mtp_device_leave(&visit, status);
    /* The alignment is checked because not every vendor documents it. */
    if (status == MTPOOL_OK && (uintptr_t)*base % driver->alignment != 0) {
        device_free(place, *base, size);
        return mtp_note_cause(MTPOOL_DRIVER_ERROR, "the %s driver gave %p, not aligned to %zu",
                              driver->name, *base, driver->alignment);
    }
    return status;
}

static mtpool_status device_memory_info(void *context, size_t *available, size_t *total)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return status;
    return mtp_device_leave(&visit, place->driver->memory_info(available, total));
}

static mtpool_status pinned_memory_info(void *context, size_t *available, size_t *total)
{
    (void)context;
    struct mtp_place host = {0};
    mtp_host_kind.open(MTP_NO_DEVICE, &(struct mtp_place_options){0}, &host);
    return host.backend.memory_info(host.context, available, total);
}

static mtpool_status device_synchronize(void *context)
{
    struct mtp_device_place *place = context;
    mtpool_status status = MTPOOL_OK;
    for (mtp_device_set left = mtp_devices_in_use(place); left && status == MTPOOL_OK;) {
        struct mtp_visit visit;
        status = mtp_device_enter(place, mtp_next_device(&left), &visit);
        if (status == MTPOOL_OK)
            status = mtp_device_leave(&visit, place->driver->synchronize());
    }
    return mtp_never_out_of_memory(status);
}

static void device_close(void *context)
{
    struct mtp_device_place *place = context;
    mtp_fence_destroy_spares(place);
    mtp_relay_destroy_all(place);
    if (place->driver->close_virtual)
        place->driver->close_virtual(place);
    if (place->driver->release && mtp_driver_begin() == MTPOOL_OK) {
        for (int device = 0; device < place->device_count; device++)
            if (place->devices[device].context)
                place->driver->release(device);
        mtp_driver_end(MTPOOL_OK);
    }
    mtp_meta_free(&mtp_process_meta, place, place_size(place->device_count));
}

/* Allocating pinned memory needs the context of some device. Starting a device is costly, so this
 * prefers the current device, and then any that is already in use. */
static mtpool_status choose_pinned_home(struct mtp_device_place *place)
{
    place->involved.reach = mtp_all_devices(place);
    mtpool_status status = mtp_driver_current_device(place->driver, &place->home);
    if (status == MTPOOL_OK && place->home == MTP_NO_DEVICE) {
        mtp_device_set used = mtp_devices_used_among(place->driver, place->involved.reach);
        place->home = used ? mtp_next_device(&used) : 0;
    }
    return status;
}

static mtpool_status start_home(struct mtp_device_place *place,
                                const struct mtp_place_options *options, mtpool_backend *backend)
{
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return status;
    if (!place->pinned && options->virtual_memory && place->driver->open_virtual)
        status = place->driver->open_virtual(place, options->peers, backend);
    if (place->pinned && place->driver->can_register)
        place->registers = place->driver->can_register();
    if (place->driver->current_context)
        place->involved.note_context = mtp_native_stream_note_context;
    place->involved.reach |= mtp_device_bit(place->home) | place->page_peers;
    place->involved.own = place->pinned ? place->involved.reach : mtp_device_bit(place->home);
    place->latest_stream_device = place->home;
    return mtp_device_leave(&visit, status);
}

static mtpool_backend backend_of(const struct mtp_device_place *place)
{
    const struct mtp_driver *driver = place->driver;
    bool fences_devices = driver->can_record_device && driver->can_record_device();
    return (mtpool_backend){
        .struct_size = sizeof(mtpool_backend),
        .flags = place->pinned ? MTPOOL_BACKEND_CPU_ACCESS : 0,
        .alignment = driver->alignment,
        .alloc = device_alloc,
        .free = device_free,
        .memory_info = place->pinned ? pinned_memory_info : device_memory_info,
        .synchronize = device_synchronize,
        .fence_record = mtp_native_stream_fence,
        .fence_query = mtp_fence_query,
        .fence_destroy = mtp_fence_destroy,
        .stream_check = mtp_native_stream_check,
        .stream_is_per_thread = mtp_native_stream_is_per_thread,
        .stream_is_capturing = driver->stream_is_capturing ? mtp_native_stream_is_capturing : NULL,
        .alloc_granularity = driver->alloc_granularity,
        .fence_record_device = fences_devices ? mtp_fence_record_device : NULL,
    };
}

mtpool_status mtp_device_open(const struct mtp_driver *driver, int device,
                              const struct mtp_place_options *options, struct mtp_place *opened)
{
    int count;
    mtpool_status status = mtp_driver_count_devices(driver, &count);
    if (status != MTPOOL_OK)
        return status;
    if (device >= count)
        return mtp_note_cause(MTPOOL_UNAVAILABLE, "there is no %s device %d: the last is %d",
                              driver->name, device, count - 1);

    struct mtp_device_place *place = mtp_meta_alloc(&mtp_process_meta, place_size(count));
    if (!place)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory to open a device");
    place->driver = driver;
    place->pinned = device == MTP_NO_DEVICE;
    place->home = device;
    place->device_count = count;

    mtpool_backend backend = backend_of(place);
    if (place->pinned)
        status = choose_pinned_home(place);
    if (status == MTPOOL_OK)
        status = start_home(place, options, &backend);
    if (status == MTPOOL_OK)
        *opened = (struct mtp_place){.backend = backend,
                                     .context = place,
                                     .close = device_close,
                                     .devices = &place->involved};
    else
        device_close(place);
    return status;
}

mtpool_status mtp_device_current(const struct mtp_driver *driver, int *device)
{
    mtpool_status status = mtp_driver_current_device(driver, device);
    if (status == MTPOOL_OK && *device == MTP_NO_DEVICE)
        *device = 0;
    return status;
}
