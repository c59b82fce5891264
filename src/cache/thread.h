/* A thread's life, and how it finds its caches.
 *
 *   new --enrolled, or first slow path--> living --key destructor--> ended
 *
 * An ended thread may still allocate and free, from later destructors; it goes around the caches.
 * A thread whose first call comes too late for the destructor leaves its record behind, so threads
 * that are born look for records whose thread no longer exists.
 *
 * Records are type-stable, so anyone may read their ids. The rest of one belongs to its thread, and
 * once the kernel says that the thread is gone, to whoever swaps its id for 0. */
#ifndef MTP_CACHE_THREAD_H
#define MTP_CACHE_THREAD_H

#include "cache/registry.h"

/* The fast paths look in one of these, so that a thread which uses malloc, a pool and a stream in
 * turn keeps hitting all three. */
enum mtp_slot {
    MTP_SLOT_POOL,
    MTP_SLOT_STREAM,
    MTP_SLOT_MALLOC,
    MTP_SLOTS
};

/* The cache last used through each slot; never NULL. Exported for the drop-in malloc. */
extern MTP_THREAD_LOCAL struct mtp_cache *mtpool_private_recent[MTP_SLOTS];

struct mtp_cache *mtp_thread_find_cache(struct mtp_caches *caches, struct mtp_queue *queue,
                                        enum mtp_slot slot);

/* The calling thread's cache for a queue, made on first use; &mtp_no_cache if it can have none. */
static inline struct mtp_cache *mtp_thread_cache(struct mtp_caches *caches, struct mtp_queue *queue,
                                                 enum mtp_slot slot)
{
    struct mtp_cache *cache = mtpool_private_recent[slot];
    return likely(load_relaxed(&cache->queue) == queue)
               ? cache
               : mtp_thread_find_cache(caches, queue, slot);
}

/* NULL unless the calling thread is living. */
struct mtp_thread *mtp_thread_self(void);
/* Makes it so, if it can. */
void mtp_thread_enrol(void);
/* For a new thread of the library's own, which must not count as one of the program's. */
void mtp_thread_never_enrol(void);

/* Living threads, and any that have left their records behind. */
size_t mtp_threads_count(void);
/* Ends such records, until the count is right or is surely above 1. True if it ended any. */
bool mtp_threads_verify_count(void);
/* For counting a thread from before it is created until it has enrolled. */
void mtp_threads_adjust_count(int change);

/* Each thread calls this as it ends, once it is no longer counted. The process has one. */
typedef void mtp_thread_end_hook(void);
void mtp_threads_set_end_hook(mtp_thread_end_hook *hook);

/* In the child of a fork, by any thread. */
void mtp_threads_after_fork(void);
/* By the thread that forked, in the child: ends the records of all the others. Once is enough. */
void mtp_threads_keep_only_self(void);

#endif
