/* The state of an open place on any vendor's driver, which is either one device's memory or pinned
 * host memory for all devices, and the calls that make a device current. */
#ifndef MTP_BACKEND_DEVICE_H
#define MTP_BACKEND_DEVICE_H

#include "backend/driver.h"

enum {
    MTP_SPARE_FENCES = 64,
    MTP_KNOWN_STREAM_BITS = 10
};

struct mtp_fence;
struct mtp_relay;

struct mtp_device_place {
    const struct mtp_driver *driver;
    bool pinned;
    bool registers; /* pinned memory is mapped by us and then registered: see pinned.h */
    int home;       /* the device whose context is used to allocate */

    struct mtp_devices involved;
    /* The devices on which a green context has been seen. The set only grows. */
    _Atomic mtp_device_set green;
    /* The device to try first for a stream, if the driver cannot tell a stream's device. */
    atomic_int latest_stream_device;
    /* A cache of each stream's device, indexed by a hash of the handle. An entry is handle *
     * MTP_MAX_DEVICES + device. Attaching a stream overwrites its entry, so a handle that the
     * driver has reused cannot find its former device. */
    _Atomic uint64_t known_streams[1 << MTP_KNOWN_STREAM_BITS];

    size_t page_size; /* the granularity of virtual memory */
    size_t piece_size;
    _Atomic mtp_device_set page_peers; /* the other devices that get access to pages */
    bool pages_allow_rdma;
    bool pages_allow_export;
    _Atomic(void *) copy_stream; /* created by the first copy */

    int device_count;
    struct mtp_device {
        _Atomic(void *) context; /* retained when the device is first entered */
        _Atomic(struct mtp_fence *) spare_fences[MTP_SPARE_FENCES];
        _Atomic(struct mtp_relay *) relays;
    } devices[];
};

static inline mtp_device_set mtp_device_bit(int device)
{
    return (mtp_device_set)1 << device;
}

static inline mtp_device_set mtp_all_devices(const struct mtp_device_place *place)
{
    return ~(mtp_device_set)0 >> (MTP_MAX_DEVICES - place->device_count);
}

/* Removes the lowest device from a set, which must not be empty, and returns its number. */
static inline int mtp_next_device(mtp_device_set *set)
{
    int device = __builtin_ctzll(*set);
    *set &= *set - 1;
    return device;
}

/* Driver calls for a device are made between these two, which is called a visit. Entering makes the
 * device current for the calling thread; if it fails, do not leave. Leaving restores the thread's
 * previous state, and returns `status`. */
mtpool_status mtp_device_enter(struct mtp_device_place *place, int device, struct mtp_visit *visit);
mtpool_status mtp_device_leave(struct mtp_visit *visit, mtpool_status status);

/* Returns those of `devices` that anything in this process has started, or all of them if the
 * driver cannot tell. */
mtp_device_set mtp_devices_used_among(const struct mtp_driver *driver, mtp_device_set devices);

/* Returns the devices in the place's reach that may have work. They always include the home
 * device. */
mtp_device_set mtp_devices_in_use(struct mtp_device_place *place);

/* Only an allocation may report a lack of memory, because the pool responds to that by releasing
 * memory and retrying. Other calls pass their status through this. */
static inline mtpool_status mtp_never_out_of_memory(mtpool_status status)
{
    return status == MTPOOL_OUT_OF_MEMORY ? MTPOOL_DRIVER_ERROR : status;
}

/* Ignores a failure to release memory during exit, when the system takes the memory back anyway. */
static inline mtpool_status mtp_unless_exiting(mtpool_status status)
{
    return mtp_process_is_exiting() ? MTPOOL_OK : status;
}

#endif
