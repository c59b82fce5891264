#include "cache/fork.h"

#include "cache/bin.h"
#include "cache/registry.h"

void mtp_caches_after_fork(void)
{
    for (struct mtp_cache *cache = NULL; (cache = mtp_cache_next(cache));) {
        /* Whoever had the guard is gone. It touched the bins only if their owner could not, and
         * then nobody knows which blocks are still in them. The cache stays bound, since its owner
         * may have it in a slot. */
        unsigned guard = load_relaxed(&cache->guard);
        if (guard & MTP_CACHE_LOCKED &&
            (guard & MTP_CACHE_ORPHAN || load_relaxed(&cache->key) == MTP_KEY_CLOSED))
            mtp_bins_reset(cache);
        if (guard & MTP_CACHE_ORPHAN)
            store_relaxed(&cache->owner, NULL);
        store_relaxed(&cache->guard, guard & MTP_CACHE_ORPHAN);
        store_relaxed(&cache->is_inherited, load_relaxed(&cache->owner) != NULL);
    }
}

void mtp_caches_close_after_fork(struct mtp_caches *caches)
{
    for (struct mtp_cache *cache = NULL; (cache = mtp_caches_next_member(caches, cache));)
        store_relaxed(&cache->key, MTP_KEY_CLOSED);
}

/* Most children go straight to exec, so orphans are left for the first reclaimer to empty. */
void mtp_caches_keep_only(const struct mtp_thread *survivor)
{
    for (struct mtp_cache *cache = NULL; (cache = mtp_cache_next(cache));) {
        /* The owner first: an orphan may be passing to a new thread, which is then seen with the
         * flag already clear. Pairs with the store in mtp_cache_create(). */
        struct mtp_thread *owner = load_acquire(&cache->owner);
        if (!owner || !load_relaxed(&cache->is_inherited))
            continue;
        if (owner == survivor) {
            store_relaxed(&cache->is_inherited, false);
        } else {
            store_relaxed(&cache->owner, NULL);
            atomic_fetch_or(&cache->guard, MTP_CACHE_ORPHAN);
        }
    }
}
