/* A place on any vendor's driver: one device's memory, or pinned memory for all of them. */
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
    bool registers; /* it pins memory that it has mapped itself: see pinned.h */
    int home;       /* the device that allocates */

    struct mtp_devices involved;
    /* The devices on which a green context has been seen. It only grows. */
    _Atomic mtp_device_set green;
    atomic_int latest_stream_device;
    /* Hashed by handle: handle * MTP_MAX_DEVICES + device. Attaching overwrites the entry, so a
     * handle that the driver has reused never finds its former device. */
    _Atomic uint64_t known_streams[1 << MTP_KNOWN_STREAM_BITS];

    size_t page_size; /* of virtual memory */
    size_t piece_size;
    _Atomic mtp_device_set page_peers; /* the other devices that pages are mapped for */
    bool pages_allow_rdma;
    bool pages_allow_export;
    _Atomic(void *) copy_stream; /* made for the first copy */

    int device_count;
    struct mtp_device {
        _Atomic(void *) context; /* retained at the first visit */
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

/* Takes the lowest device out of a set that is not empty. */
static inline int mtp_next_device(mtp_device_set *set)
{
    int device = __builtin_ctzll(*set);
    *set &= *set - 1;
    return device;
}

/* A failed enter needs no leave. Leave puts the thread back as it was, and returns `status`. */
mtpool_status mtp_device_enter(struct mtp_device_place *place, int device, struct mtp_visit *visit);
mtpool_status mtp_device_leave(struct mtp_visit *visit, mtpool_status status);

/* Returns those of `devices` that anything in this process has started, or all of them if the
 * driver cannot tell. */
mtp_device_set mtp_devices_used_among(const struct mtp_driver *driver, mtp_device_set devices);

/* The part of the place's reach that may have work. It includes the home device. */
mtp_device_set mtp_devices_in_use(struct mtp_device_place *place);

/* Only an allocation may report lack of memory, since the pool answers that by trying again. */
static inline mtpool_status mtp_never_out_of_memory(mtpool_status status)
{
    return status == MTPOOL_OUT_OF_MEMORY ? MTPOOL_DRIVER_ERROR : status;
}

/* At exit the system takes memory back, so there is nothing to report. */
static inline mtpool_status mtp_unless_exiting(mtpool_status status)
{
    return mtp_process_is_exiting() ? MTPOOL_OK : status;
}

#endif
