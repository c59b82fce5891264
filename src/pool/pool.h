/* A pool combines the lower layers' state with the options. It makes no decisions: supply/ says
 * when memory comes and goes, and keeps its own state after this struct (supply/state.h).
 *
 * Locks are taken in this order, and none is held while the program's pressure callback runs:
 *
 *   1. `configuring`, and then `control`
 *   2. the lock for sweeping the caches
 *   3. a cache's lock
 *   4. a queue's lock */
#ifndef MTP_POOL_POOL_H
#define MTP_POOL_POOL_H

#include "backend/place.h"
#include "base/catalog.h"
#include "cache/reclaim.h"
#include "cache/thread.h"
#include "pool/options.h"

#include <pthread.h>

enum {
    MTP_SMALL_QUANTA = MTP_MAX_SMALL / MTP_TINY + 1
};

/* The fast paths look up a size's class here. MTP_NO_CLASS sends a request to the slow path. */
struct mtp_class_tables {
    _Atomic uint8_t by_step[MTP_STEP_COUNT]; /* indexed by mtp_step_of() */
    /* For small sizes only. The index is the size in units of MTP_TINY, which is quicker to
     * compute. */
    _Atomic uint8_t by_quanta[MTP_SMALL_QUANTA];
};

struct mtp_attachment;
struct mtp_destination;
struct mtp_registry_entry;
struct mtp_samples;

struct mtpool {
    struct mtp_queues queues; /* first, so that a pool's address is its plain queue's */
    struct mtp_store store;

    /* These members are fixed at creation, or change only when the pool is configured. */
    _Atomic uint64_t options[MTP_OPTION_COUNT] MTP_OWN_LINE;
    size_t alignment;
    enum mtp_slot slot; /* which thread-local slot remembers the plain queue's cache */
    bool serves_libc;   /* the drop-in malloc's pool, whose calls must not start a thread */
    bool has_device;    /* the back end has fences or a synchronize */
    bool is_virtual;    /* it reserves ranges of addresses, and commits them as needed */
    bool has_tiny_class;
    bool is_host_memory; /* the library's own mappings: fresh pages are zero, and madvise() works */
    bool is_on_host;     /* host memory, locked or not, which counts against the process's cgroup */
    bool is_lost_to_fork; /* a device pool in the child of a fork, where it cannot be used */
    bool is_permanent;    /* a process-wide pool, which cannot be destroyed */
    mtpool *lender;       /* the parent from which a private pool gets its memory, or NULL */
    struct mtp_trace *trace;
    _Atomic size_t large_request_size; /* see pool/classes.c */
    _Atomic size_t largest_simple;     /* the lesser of `max_alloc` and `direct_above` */
    _Atomic uint64_t sampling_rate;    /* see pool/sampling.h; 0 while `profile` is off */
    _Atomic bool keeps_pages;          /* mallopt() has turned trimming off, to avoid page faults */
    /* Whether there is a trace, a profile or a soft limit, so that slow paths test only one
     * flag. */
    _Atomic bool is_observed;
    /* The next four members are for the drop-in malloc: see preload/guard.h. */
    _Atomic bool counts_allocations; /* `profile` or `guard` is on */
    _Atomic uintptr_t guarded_start;
    _Atomic size_t guarded_size;             /* 0 until `guard` is first on */
    _Atomic size_t uncounted_below;          /* smaller requests skip the countdown for `guard` */
    struct mtp_class_tables classes;         /* all MTP_NO_CLASS while sampling */
    struct mtp_class_tables counted_classes; /* used in place of `classes` while sampling */

    struct mtp_caches caches MTP_OWN_LINE;
    struct mtp_domain domain;
    struct mtp_meta meta MTP_OWN_LINE;

    _Atomic uint64_t failed_allocs MTP_OWN_LINE;
    _Atomic uint64_t bad_frees;

    /* `configuring` serializes changes of options, sleeping and waking. Lowering a limit holds it
     * while it waits for other threads to make progress. So attaching, capturing and the other
     * calls that those threads may make use a separate lock, `control`. */
    pthread_mutex_t configuring;
    pthread_mutex_t control;
    struct mtp_attachment *attachments;
    unsigned services; /* the services that the pool holds: see control/service.h */

    /* These pointers are set while configuring, and their targets last as long as the pool.
     * Readers' acquire loads pair with the stores in mtp_samples_prepare() and
     * mtp_observers_adopt(). */
    _Atomic(struct mtp_samples *) samples; /* NULL until `profile` is first on */
    _Atomic(const struct mtp_destination *) profile_file;
    _Atomic(const struct mtp_destination *) report_file;
    /* When the two files were last written. Only the service thread uses these. */
    uint64_t reported_at;
    uint64_t profiled_at;

    struct mtp_catalog accounts;

    struct mtp_registry_entry *registry_entry;
    void (*close_place)(void *context);
    char place[MTP_NAME_SIZE];
    char name[MTP_NAME_SIZE + sizeof "#18446744073709551615"];
};

static inline uint64_t mtp_option(const mtpool *pool, enum mtp_option option)
{
    return load_relaxed(&pool->options[option]);
}

static inline mtpool *mtp_pool_of(const struct mtp_queue *queue)
{
    return container_of(queue->queues, mtpool, queues);
}

static inline struct mtp_heap *mtp_pool_heap(mtpool *pool)
{
    return mtp_domain_heap(&pool->domain);
}

/* Whether the pool must synchronize before it gives memory back. If so, a free never releases. */
static inline bool mtp_release_waits_for_device(const mtpool *pool)
{
    return pool->store.backend.synchronize != NULL;
}

/* Whether maintenance inside an allocation may release memory. If a release waits for the device,
 * `oom_wait` must allow that. */
static inline bool mtp_maintenance_may_release(const mtpool *pool)
{
    return !mtp_release_waits_for_device(pool) || mtp_option(pool, MTP_OOM_WAIT) >= MTP_WAIT_DEVICE;
}

/* Asks the back end for its free and total memory, and returns false if there is no answer. The
 * host is never asked, because its free memory does not decide what the kernel grants, and a
 * sandbox may forbid the call. */
static inline bool mtp_ask_memory_left(mtpool *pool, size_t *available, size_t *total)
{
    return !pool->is_host_memory && pool->store.backend.memory_info &&
           MTP_STORE_CALL(&pool->store, memory_info, available, total) == MTPOOL_OK;
}

static inline enum mtp_slot mtp_slot_of(const mtpool *pool, const struct mtp_queue *queue)
{
    return queue == &pool->queues.plain ? pool->slot : MTP_SLOT_STREAM;
}

/* Returns the calling thread's cache for one of the pool's queues. */
static inline struct mtp_cache *mtp_pool_cache(mtpool *pool, struct mtp_queue *queue)
{
    return mtp_thread_cache(&pool->caches, queue, mtp_slot_of(pool, queue));
}

/* The fast path looks only in the cache that the thread used last. After a miss, this switches to
 * the thread's cache for `queue`, and returns true if the fast path is worth trying again. */
static inline bool mtp_pool_switch_cache(mtpool *pool, struct mtp_queue *queue)
{
    enum mtp_slot slot = mtp_slot_of(pool, queue);
    return unlikely(load_relaxed(&mtpool_private_recent[slot]->queue) != queue) &&
           mtp_thread_find_cache(&pool->caches, queue, slot) != &mtp_no_cache;
}

#endif
