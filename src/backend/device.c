#include "backend/device.h"

#include "base/assert.h"

static mtpool_status retain_context(struct mtp_device_place *place, int device, void **context)
{
    const struct mtp_driver *driver = place->driver;
    *context = place->devices[device].context;
    if (*context || !driver->retain)
        return MTPOOL_OK;
    mtpool_status status = driver->retain(device, context);
    if (status != MTPOOL_OK)
        return mtp_never_out_of_memory(status);
    /* If another thread has retained the same context meanwhile, drop the extra reference. */
    if (atomic_exchange(&place->devices[device].context, *context) && driver->release)
        driver->release(device);
    return MTPOOL_OK;
}

mtpool_status mtp_device_enter(struct mtp_device_place *place, int device, struct mtp_visit *visit)
{
    MTP_ASSERT(device >= 0 && device < place->device_count);
    *visit = (struct mtp_visit){.driver = place->driver, .device = device};
    mtpool_status status = mtp_driver_begin();
    if (status != MTPOOL_OK)
        return status;
    status = retain_context(place, device, &visit->context);
    if (status == MTPOOL_OK)
        status = place->driver->enter(visit);
    return status == MTPOOL_OK ? status : mtp_driver_end(status);
}

mtpool_status mtp_device_leave(struct mtp_visit *visit, mtpool_status status)
{
    visit->driver->leave(visit);
    return mtp_driver_end(status);
}

/* Unused devices are left out because entering a device starts it, which takes time and much of its
 * memory. */
mtp_device_set mtp_devices_used_among(const struct mtp_driver *driver, mtp_device_set devices)
{
    if (!devices || !driver->device_is_used || mtp_driver_begin() != MTPOOL_OK)
        return devices;
    for (mtp_device_set left = devices; left;) {
        int device = mtp_next_device(&left);
        if (!driver->device_is_used(device))
            devices &= ~mtp_device_bit(device);
    }
    mtp_driver_end(MTPOOL_OK);
    return devices;
}

mtp_device_set mtp_devices_in_use(struct mtp_device_place *place)
{
    mtp_device_set home = mtp_device_bit(place->home);
    return home | mtp_devices_used_among(place->driver, place->involved.reach & ~home);
}
