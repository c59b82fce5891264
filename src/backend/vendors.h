/* The kinds of place that the vendors' files define, and the shared code that they use for that
 * (device_backend.c). */
#ifndef MTP_BACKEND_VENDORS_H
#define MTP_BACKEND_VENDORS_H

#include "backend/driver.h"

extern const struct mtp_place_kind mtp_cuda_kind, mtp_cuda_pinned_kind;
extern const struct mtp_place_kind mtp_hip_kind, mtp_hip_pinned_kind;
extern const struct mtp_place_kind mtp_ascend_kind, mtp_ascend_pinned_kind;
extern const struct mtp_place_kind mtp_mlu_kind, mtp_mlu_pinned_kind;

/* Gives the calling thread's current device, or 0 if it has not chosen a device. */
mtpool_status mtp_device_current(const struct mtp_driver *driver, int *device);
/* Opens the place for a device's memory, or for pinned memory if `device` is MTP_NO_DEVICE. */
mtpool_status mtp_device_open(const struct mtp_driver *driver, int device,
                              const struct mtp_place_options *options, struct mtp_place *opened);

/* Defines a vendor's two kinds of place, for device memory and for pinned memory. Pinning takes at
 * least 0.2 s for each GiB, so by default a pinned pool allocates little ahead of need. */
#define MTP_DEFINE_KINDS(vendor, driver, device_options)                                           \
    static mtpool_status kind_count(int *count)                                                    \
    {                                                                                              \
        return mtp_driver_count_devices(driver, count);                                            \
    }                                                                                              \
    static mtpool_status kind_current(int *device)                                                 \
    {                                                                                              \
        return mtp_device_current(driver, device);                                                 \
    }                                                                                              \
    static mtpool_status kind_open(int device, const struct mtp_place_options *options,            \
                                   struct mtp_place *place)                                        \
    {                                                                                              \
        return mtp_device_open(driver, device, options, place);                                    \
    }                                                                                              \
    const struct mtp_place_kind mtp_##vendor##_kind = {.name = #vendor,                            \
                                                       .default_options = (device_options),        \
                                                       .count_devices = kind_count,                \
                                                       .current_device = kind_current,             \
                                                       .open = kind_open};                         \
    const struct mtp_place_kind mtp_##vendor##_pinned_kind = {                                     \
        .name = #vendor "-pinned", .default_options = "max_overhead=192M", .open = kind_open}

#endif
