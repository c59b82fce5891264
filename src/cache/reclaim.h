/* All the caches of the process, and taking them from their owners.
 *
 * Holding a cache's guard keeps it bound to its pool, so it also holds up that pool's destruction.
 * An owner that ends never waits for the guard: it marks the cache an orphan, and the holder
 * disposes of it. */
#ifndef MTP_CACHE_RECLAIM_H
#define MTP_CACHE_RECLAIM_H

#include "cache/cache.h"

/* Always closed. It stands where a thread has no cache, so that fast paths need no NULL test. */
extern struct mtp_cache mtp_no_cache;

/* ---- For owners ---- */

/* An unbound cache, which may be a member of `caches` already. NULL for lack of metadata. */
struct mtp_cache *mtp_cache_create(struct mtp_caches *caches, struct mtp_thread *owner);
/* `sibling` is another of the thread's caches for the pool, or NULL if this is its first. False for
 * lack of metadata. */
bool mtp_cache_bind(struct mtp_cache *cache, struct mtp_caches *caches, struct mtp_queue *queue,
                    const struct mtp_cache *sibling);
bool mtp_cache_reopen(struct mtp_cache *cache);
/* Also for whoever finds that the owner has ended. */
void mtp_cache_disown(struct mtp_cache *cache);

/* ---- For anyone outside a cache of its own ---- */

enum mtp_victims {
    MTP_NO_CACHES,
    MTP_ONLY_DEPOTS, /* the same here; callers flush the depots */
    MTP_OWN_CACHES,
    /* For a tick of decay: caches unused since the last, old bins, and caches above their share of
     * a pool that is past its bound. */
    MTP_IDLE_CACHES,
    /* Large blocks from all, and small ones from those long idle or alone. Small blocks that
     * changed hands between working threads would have them write to each other's cache lines for
     * good. */
    MTP_SPARE_BLOCKS,
    MTP_ALL_CACHES
};

struct mtp_reclaimed_caches {
    size_t bytes;
    bool has_more;   /* some bin still has room */
    bool incomplete; /* the time ran out, or the kernel offers no way to stop the owners */
};

/* Closes a pool's caches, or one queue's, and gives their blocks to their queues. Until the
 * deadline it waits for busy owners and other reclaimers. */
struct mtp_reclaimed_caches mtp_caches_reclaim(struct mtp_caches *caches, struct mtp_queue *queue,
                                               enum mtp_victims victims, mtp_deadline deadline);

/* For a pool that no thread is using: forgets what its caches hold. */
void mtp_caches_unbind(struct mtp_caches *caches);

/* The bytes in a pool's caches for one queue or, with NULL, for all. */
size_t mtp_caches_bytes(struct mtp_caches *caches, const struct mtp_queue *queue);
size_t mtp_caches_metadata(struct mtp_caches *caches);

/* Bytes of capacity: what the bound on all caches together leaves, and one cache's part of it. */
size_t mtp_caches_room(struct mtp_caches *caches);
size_t mtp_caches_share(struct mtp_caches *caches);

/* The logarithm of how many threads there are to each budget of that bound; 0 with no bound. */
static inline unsigned mtp_caches_crowding(struct mtp_caches *caches)
{
    size_t threads = load_relaxed(&caches->bound_count);
    return caches->budgets_in_all && threads > caches->budgets_in_all
               ? highest_bit(threads) - highest_bit(caches->budgets_in_all)
               : 0;
}

/* ---- In the child of a fork. Any inherited cache may be that of the thread which forked, and in
 * use, until that thread says which are its own. ---- */

void mtp_caches_after_fork(void);
/* Keeps a pool's caches from hitting. */
void mtp_caches_close_after_fork(struct mtp_caches *caches);
/* By the thread that forked; `survivor` is its record, or NULL. */
void mtp_caches_keep_only(const struct mtp_thread *survivor);

#endif
