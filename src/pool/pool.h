/* A pool: the parts below, put together, and its options. It decides nothing: supply/ says when
 * memory comes and goes, and keeps its own state after this struct.
 *
 * Locks are taken in this order, and none is held while the program's pressure callback runs:
 *   configuring or control > the sweep of caches > a cache's guard > a queue > arenas, by number */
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

/* For the fast paths. No class where a request needs a closer look. */
struct mtp_class_tables {
    _Atomic uint8_t by_step[MTP_STEP_COUNT];
    _Atomic uint8_t by_quanta[MTP_SMALL_QUANTA]; /* small classes alone; a step shorter */
};

struct mtp_attachment;
struct mtp_destination;
struct mtp_registry_entry;
struct mtp_samples;

struct mtpool {
    struct mtp_queues queues; /* first, so that a pool's address is its plain queue's */
    struct mtp_store store;

    /* Fixed, or changed only by mtpool_configure(). */
    _Atomic uint64_t options[MTP_OPTION_COUNT] MTP_OWN_LINE;
    size_t alignment;
    enum mtp_slot slot; /* of the plain queue's caches */
    bool serves_libc;   /* so it is called where libc cannot start a thread */
    bool has_device;    /* the back end has fences or a synchronize */
    bool is_virtual;
    bool has_tiny_class;
    bool is_host_memory;  /* our own mappings: fresh pages are zero, and the kernel takes advice */
    bool is_on_host;      /* the same, or locked: the process's cgroup pays for it */
    bool is_lost_to_fork; /* a device pool in a child process */
    bool is_permanent;
    mtpool *lender; /* the parent of a private pool that gets its chunks there, or NULL */
    struct mtp_trace *trace;
    _Atomic size_t large_request_size; /* see pool/classes.c */
    _Atomic size_t largest_simple;  /* larger requests need a closer look, whatever the heap has */
    _Atomic uint64_t sampling_rate; /* see pool/sampling.h; 0 while `profile` is off */
    _Atomic bool keeps_pages;       /* mallopt() has turned trimming off, to avoid page faults */
    /* Slow paths test this alone, for a trace, samples or a soft limit. */
    _Atomic bool is_observed;
    /* These four are for the drop-in malloc: see preload/guard.h. */
    _Atomic bool counts_allocations; /* for a profile or for `guard` */
    _Atomic uintptr_t guarded_start;
    _Atomic size_t guarded_size; /* 0 until `guard` is first on */
    _Atomic size_t uncounted_below;
    struct mtp_class_tables classes;         /* has no class at all while sampling */
    struct mtp_class_tables counted_classes; /* is filled only then */

    struct mtp_caches caches MTP_OWN_LINE;
    struct mtp_domain domain;
    struct mtp_meta meta MTP_OWN_LINE;

    _Atomic uint64_t failed_allocs MTP_OWN_LINE;
    _Atomic uint64_t bad_frees;

    /* These order the calls that may wait. Lowering a limit needs other threads to go on working,
     * so attaching, capturing and the rest have a lock of their own. */
    pthread_mutex_t configuring;
    pthread_mutex_t control;
    struct mtp_attachment *attachments;
    unsigned services; /* that it holds: see control/service.h */

    /* Set while configuring. What they point to lasts as long as the pool. Readers' acquires
     * pair with the stores in mtp_samples_prepare() and mtp_observers_adopt(). */
    _Atomic(struct mtp_samples *) samples; /* NULL until `profile` is first on */
    _Atomic(const struct mtp_destination *) profile_file;
    _Atomic(const struct mtp_destination *) report_file;
    uint64_t reported_at; /* these two are the service thread's */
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

/* Such a pool must synchronize before it gives memory back, so no free can do that. */
static inline bool mtp_release_waits_for_device(const mtpool *pool)
{
    return pool->store.backend.synchronize != NULL;
}

/* Whether an allocation that does the pool's maintenance may release memory, and so wait for the
 * device.
 */
static inline bool mtp_maintenance_may_release(const mtpool *pool)
{
    return !mtp_release_waits_for_device(pool) || mtp_option(pool, MTP_OOM_WAIT) >= MTP_WAIT_DEVICE;
}

/* What the back end has left, if it will say. The host is not asked: its free memory does not
 * decide what the kernel grants, and a sandbox may forbid the call. */
static inline bool mtp_ask_memory_left(mtpool *pool, size_t *available, size_t *total)
{
    return !pool->is_host_memory && pool->store.backend.memory_info &&
           MTP_STORE_CALL(&pool->store, memory_info, available, total) == MTPOOL_OK;
}

static inline enum mtp_slot mtp_slot_of(const mtpool *pool, const struct mtp_queue *queue)
{
    return queue == &pool->queues.plain ? pool->slot : MTP_SLOT_STREAM;
}

static inline struct mtp_cache *mtp_pool_cache(mtpool *pool, struct mtp_queue *queue)
{
    return mtp_thread_cache(&pool->caches, queue, mtp_slot_of(pool, queue));
}

/* After a miss: true if the fast path looked in the wrong cache, and would now find the right one.
 */
static inline bool mtp_pool_switch_cache(mtpool *pool, struct mtp_queue *queue)
{
    enum mtp_slot slot = mtp_slot_of(pool, queue);
    return unlikely(load_relaxed(&mtpool_private_recent[slot]->queue) != queue) &&
           mtp_thread_find_cache(&pool->caches, queue, slot) != &mtp_no_cache;
}

#endif
