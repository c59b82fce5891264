/* The record that the library keeps for each thread, and how a thread finds its caches.
 *
 *   new --registered, or first slow path--> living --key destructor--> ended
 *
 * An ended thread may still allocate and free, from destructors that run later. It then bypasses
 * the caches. If a thread's first call comes too late for the destructor to run, its record is
 * leaked. New threads therefore look for records whose thread no longer exists, and release them.
 *
 * Records are type-stable, so any thread may read a record's `id`. The other fields belong to the
 * record's thread. Once the kernel reports that this thread is gone, they belong to the thread that
 * swaps the `id` for 0. */
#ifndef MTP_CACHE_THREAD_H
#define MTP_CACHE_THREAD_H

#include "cache/registry.h"

/* Each fast path looks for its cache in one of these thread-local slots. There are several so that
 * a thread which alternates between malloc, a pool and a stream keeps hitting in all three. */
enum mtp_slot {
    MTP_SLOT_POOL,
    MTP_SLOT_STREAM,
    MTP_SLOT_MALLOC,
    MTP_SLOTS
};

/* The cache that was last used through each slot, which is never NULL. The symbol is exported for
 * the drop-in malloc. */
extern MTP_THREAD_LOCAL struct mtp_cache *mtpool_private_recent[MTP_SLOTS];

/* The slow path of mtp_thread_cache(). It also stores the cache in the slot. */
struct mtp_cache *mtp_thread_find_cache(struct mtp_caches *caches, struct mtp_queue *queue,
                                        enum mtp_slot slot);

/* Returns the calling thread's cache for a queue, and creates it on first use. Returns
 * &mtp_no_cache if the thread cannot have one. */
static inline struct mtp_cache *mtp_thread_cache(struct mtp_caches *caches, struct mtp_queue *queue,
                                                 enum mtp_slot slot)
{
    struct mtp_cache *cache = mtpool_private_recent[slot];
    return likely(load_relaxed(&cache->queue) == queue)
               ? cache
               : mtp_thread_find_cache(caches, queue, slot);
}

/* Returns the calling thread's record, or NULL unless the thread is in the living state. */
struct mtp_thread *mtp_thread_self(void);
/* Gives the calling thread a record, unless it has one, has ended, or metadata runs out. */
void mtp_thread_register(void);
/* Keeps the calling thread from ever getting a record. The library's own threads call this first,
 * because they must not be counted among the program's threads. */
void mtp_thread_never_register(void);

/* Returns the number of living threads. Leaked records are counted until they are released. */
size_t mtp_threads_count(void);
/* Releases leaked records, until the count is exact or two living threads have been found. Returns
 * true if it released any. */
bool mtp_threads_verify_count(void);
/* Adds to the count, so that a thread can be counted from before its creation until it registers.
 */
void mtp_threads_adjust_count(int change);

/* Sets the function that each thread calls as it ends, after it has stopped being counted. The
 * process has only one such hook. */
typedef void mtp_thread_end_hook(void);
void mtp_threads_set_end_hook(mtp_thread_end_hook *hook);

/* Resets the count in the child of a fork. Any thread may call this. */
void mtp_threads_after_fork(void);
/* Releases the inherited records and caches of all other threads. The thread that forked calls this
 * in the child, and one call is enough. */
void mtp_threads_keep_only_self(void);

#endif
