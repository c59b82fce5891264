/* Every cache of the process: making caches, binding them to queues and locking them. */
#ifndef MTP_CACHE_REGISTRY_H
#define MTP_CACHE_REGISTRY_H

#include "cache/cache.h"

enum {
    MTP_CACHE_LOCKED = 1,
    MTP_CACHE_ORPHAN = 2
};

/* Always closed. It stands where a thread has no cache, so that fast paths need no NULL test. */
extern struct mtp_cache mtp_no_cache;

struct mtp_cache *mtp_cache_next(struct mtp_cache *cache);

/* The same for one pool's. */
static inline struct mtp_cache *mtp_caches_next_member(struct mtp_caches *caches,
                                                       struct mtp_cache *cache)
{
    struct mtp_link *link =
        cache ? cache->member_link.next : mtp_append_list_first(&caches->members);
    return link ? container_of(link, struct mtp_cache, member_link) : NULL;
}

/* With NULL, any queue. */
static inline bool mtp_cache_serves(struct mtp_cache *cache, const struct mtp_queue *queue)
{
    struct mtp_queue *served = atomic_load(&cache->queue);
    return queue ? served == queue : served != NULL;
}

bool mtp_cache_try_lock(struct mtp_cache *cache);
void mtp_cache_unlock(struct mtp_cache *cache);

/* ---- For owners ---- */

/* An unbound cache, which may be a member of `caches` already. NULL for lack of metadata. */
struct mtp_cache *mtp_cache_create(struct mtp_caches *caches, struct mtp_thread *owner);
/* `sibling` is another of the thread's caches for the pool, or NULL if this is its first. False for
 * lack of metadata. */
bool mtp_cache_bind(struct mtp_cache *cache, struct mtp_caches *caches, struct mtp_queue *queue,
                    const struct mtp_cache *sibling, struct mtp_thread *owner);
bool mtp_cache_reopen(struct mtp_cache *cache);
/* Also for whoever finds that the owner has ended. */
void mtp_cache_disown(struct mtp_cache *cache);

/* ---- For pools ---- */

/* For a pool that no thread is using: forgets what its caches hold. */
void mtp_caches_unbind(struct mtp_caches *caches);

/* The bytes in a pool's caches for one queue or, with NULL, for all. */
size_t mtp_caches_bytes(struct mtp_caches *caches, const struct mtp_queue *queue);
size_t mtp_caches_metadata(struct mtp_caches *caches);

#endif
