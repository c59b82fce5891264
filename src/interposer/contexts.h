/* The contexts that the program has made, and waiting for their work. */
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

/* A record is never freed, so the list can be read without a lock. When a created context ends, its
 * record waits for the next one on that device. */
struct mtp_context {
    struct mtp_context *next;
    CUdevice device;
    unsigned number; /* 0 for the device's primary context */

    /* Whoever uses the pools holds this for reading. Whoever may end the context holds it for
     * writing. A thread may read several of these locks in any order, and one of them repeatedly,
     * because a writer that waits keeps no reader out. */
    pthread_rwlock_t lock;
    _Atomic(CUcontext) handle; /* NULL while the record is vacant */
    _Atomic(struct mtp_context_pool *) pools[MTP_MEMORY_KINDS];

    atomic_uint attachments; /* by cuCtxAttach() */
    atomic_bool reaches_peers;
    atomic_bool is_reached_by_peers;
};

/* The driver refuses every call in a child that was forked after it started. Our locks may have
 * been taken at the fork, so there every call is only forwarded. */
bool mtp_is_forked_child(void);

/* The head of the list. It is empty in a forked child. */
struct mtp_context *mtp_contexts(void);

/* These return NULL for a context that has no record, such as a green one. */
struct mtp_context *mtp_context_find(CUcontext handle);
struct mtp_context *mtp_context_current(void);
struct mtp_context *mtp_context_find_primary(CUdevice device);

/* Records a context, unless it has a record. Returns false if the host is out of memory. */
bool mtp_context_add(CUcontext handle, CUdevice device, bool is_primary);

bool mtp_primary_context_is_active(CUdevice device);

/* Both are for the work of every context that can reach memory of this owner and kind, and must be
 * called inside the capture gate. The second gives up soon, or if the driver cannot tell. */
CUresult mtp_contexts_synchronize(struct mtp_context *owner, enum mtp_memory_kind kind);
bool mtp_contexts_become_idle(struct mtp_context *owner, enum mtp_memory_kind kind);

#endif
