/* Repairing the caches in the child of a fork: see fork.h. */
#include "cache/fork.h"

#include "cache/bin.h"
#include "cache/registry.h"

void mtp_caches_after_fork(void)
{
    for (struct mtp_cache *cache = NULL; (cache = mtp_cache_next(cache));) {
        /* The lock's holder no longer exists. If the cache is closed or an orphan, the holder may
         * have been emptying the bins, so their blocks are abandoned. The cache stays bound,
         * because its owner may still have it in a slot. */
        unsigned lock = load_relaxed(&cache->lock);
        if (lock & MTP_CACHE_LOCKED &&
            (lock & MTP_CACHE_ORPHAN || load_relaxed(&cache->key) == MTP_KEY_CLOSED))
            mtp_bins_reset(cache);
        if (lock & MTP_CACHE_ORPHAN)
            store_relaxed(&cache->owner, NULL);
        store_relaxed(&cache->lock, lock & MTP_CACHE_ORPHAN);
        store_relaxed(&cache->is_inherited, load_relaxed(&cache->owner) != NULL);
    }
}

void mtp_caches_close_after_fork(struct mtp_caches *caches)
{
    for (struct mtp_cache *cache = NULL; (cache = mtp_caches_next_member(caches, cache));)
        store_relaxed(&cache->key, MTP_KEY_CLOSED);
}

/* Most children call exec at once, so the orphans are left for the first reclaimer to empty. */
void mtp_caches_keep_only(const struct mtp_thread *survivor)
{
    for (struct mtp_cache *cache = NULL; (cache = mtp_cache_next(cache));) {
        /* Read the owner before the flag. An orphan may be passing to a new thread, and if the new
         * owner is visible then so is the cleared flag. Pairs with the store in
         * mtp_cache_create(). */
        struct mtp_thread *owner = load_acquire(&cache->owner);
        if (!owner || !load_relaxed(&cache->is_inherited))
            continue;
        if (owner == survivor) {
            store_relaxed(&cache->is_inherited, false);
        } else {
            store_relaxed(&cache->owner, NULL);
            atomic_fetch_or(&cache->lock, MTP_CACHE_ORPHAN);
        }
    }
}
