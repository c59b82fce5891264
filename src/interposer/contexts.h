/* The drop-in's records of the CUDA contexts that the program has made, and the calls that wait for
 * their work. */
#ifndef MTP_INTERPOSER_CONTEXTS_H
#define MTP_INTERPOSER_CONTEXTS_H

#include "interposer/cuda_api.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum mtp_memory_kind {
    MTP_DEVICE_MEMORY,
    MTP_PINNED_MEMORY,
    MTP_MEMORY_KINDS
};

/* Records are never freed, so the list can be read without a lock. When a created context ends, its
 * record is kept for the next context that is created on that device. */
struct mtp_context {
    struct mtp_context *next;
    CUdevice device;
    unsigned number; /* 0 for the device's primary context */

    /* A thread holds this for reading while it uses the pools, and for writing during a call that
     * may end the context. A waiting writer does not block readers, so a thread may take several of
     * these locks for reading in any order, and the same one repeatedly. */
    pthread_rwlock_t lock;
    _Atomic(CUcontext) handle; /* NULL while the record is unused */
    _Atomic(struct mtp_context_pool *) pools[MTP_MEMORY_KINDS];

    atomic_uint attachments; /* the calls of cuCtxAttach() that have not been undone */
    atomic_bool reaches_peers;
    atomic_bool is_reached_by_peers;
};

/* The driver refuses every call in a child that was forked after the driver started. Another thread
 * may have held one of our locks at the fork, so in such a child every call is only forwarded. */
bool mtp_is_forked_child(void);

/* Returns the head of the list of records. The list is empty in a forked child. */
struct mtp_context *mtp_contexts(void);

/* These return NULL for a context that has no record, such as a green one. */
struct mtp_context *mtp_context_find(CUcontext handle);
struct mtp_context *mtp_context_current(void);
struct mtp_context *mtp_context_find_primary(CUdevice device);

/* Records a context, unless it has a record. Returns false if the host is out of memory. */
bool mtp_context_add(CUcontext handle, CUdevice device, bool is_primary);

/* Asks the driver whether the device's primary context exists at present. */
bool mtp_primary_context_is_active(CUdevice device);

/* These three cover the work of every context that can use memory of this owner and kind. They must
 * be called inside the capture gate. The first waits until that work is done. The second waits for
 * about 10 ms at most, and the third hardly at all. Both return false with a driver before CUDA
 * 12.5, which has no way to ask without waiting. */
CUresult mtp_contexts_synchronize(struct mtp_context *owner, enum mtp_memory_kind kind);
bool mtp_contexts_become_idle(struct mtp_context *owner, enum mtp_memory_kind kind);
bool mtp_contexts_are_idle(struct mtp_context *owner, enum mtp_memory_kind kind);

#endif
