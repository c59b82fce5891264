/* The registry of all caches in the process, and the life of a cache.
 *
 * A cache becomes a member of one pool, and is bound to one of that pool's queues. It is unbound
 * when its thread ends or the pool is destroyed, and can then be used again.
 *
 * Each cache has a lock, which allocating and freeing only ever try. Holding the lock keeps the
 * cache bound, and so also delays the destruction of its pool. A thread that ends never waits for
 * the lock. It marks the cache as an orphan, and the lock's holder retires the cache when it
 * unlocks. */
#ifndef MTP_CACHE_REGISTRY_H
#define MTP_CACHE_REGISTRY_H

#include "cache/cache.h"

/* The bits of a cache's `lock`. */
enum {
    MTP_CACHE_LOCKED = 1,
    MTP_CACHE_ORPHAN = 2
};

/* A cache that is always closed. It stands in wherever a thread has no cache, so that the fast
 * paths need no test for NULL. */
extern struct mtp_cache mtp_no_cache;

/* Walks all the caches of the process. Pass NULL to get the first; NULL also marks the end. */
struct mtp_cache *mtp_cache_next(struct mtp_cache *cache);

/* Walks the members of one pool in the same way. */
static inline struct mtp_cache *mtp_caches_next_member(struct mtp_caches *caches,
                                                       struct mtp_cache *cache)
{
    struct mtp_link *link =
        cache ? cache->member_link.next : mtp_append_list_first(&caches->members);
    return link ? container_of(link, struct mtp_cache, member_link) : NULL;
}

/* Whether the cache is bound to `queue` or, if `queue` is NULL, to any queue. */
static inline bool mtp_cache_serves(struct mtp_cache *cache, const struct mtp_queue *queue)
{
    struct mtp_queue *served = atomic_load(&cache->queue);
    return queue ? served == queue : served != NULL;
}

/* Takes the lock without waiting. Returns false if it is held. */
bool mtp_cache_try_lock(struct mtp_cache *cache);
/* Releases the lock. If the cache is an orphan, it first empties the cache and makes it a spare. */
void mtp_cache_unlock(struct mtp_cache *cache);

/* ---- For owners ---- */

/* Returns an unbound cache for `owner`, which may already be a member of `caches`. Returns NULL if
 * metadata runs out. */
struct mtp_cache *mtp_cache_create(struct mtp_caches *caches, struct mtp_thread *owner);
/* Binds an unbound cache of the calling thread, `owner`, to a queue, and tries to open it.
 * `sibling` is another of the thread's caches for this pool, or NULL if this is the first. Returns
 * false if metadata runs out. */
bool mtp_cache_bind(struct mtp_cache *cache, struct mtp_caches *caches, struct mtp_queue *queue,
                    const struct mtp_cache *sibling, struct mtp_thread *owner);
/* Opens a closed cache. Returns false if the cache is unbound or locked, or if its queue may not be
 * cached at present. */
bool mtp_cache_reopen(struct mtp_cache *cache);
/* Gives up a cache whose thread is ending, or has been found to have ended. It never waits. */
void mtp_cache_disown(struct mtp_cache *cache);

/* ---- For pools ---- */

/* Detaches all the caches from a pool that is being destroyed, and abandons their blocks. No thread
 * may be using the pool. It waits for each cache's lock. */
void mtp_caches_unbind(struct mtp_caches *caches);

/* Returns the bytes in a pool's caches for one queue or, if `queue` is NULL, for all queues. */
size_t mtp_caches_bytes(struct mtp_caches *caches, const struct mtp_queue *queue);
/* Returns the bytes that the records of a pool's bound caches occupy. */
size_t mtp_caches_metadata(struct mtp_caches *caches);

#endif
