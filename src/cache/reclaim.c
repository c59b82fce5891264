/* Choosing the caches to empty, and taking their blocks safely. */
#include "cache/reclaim.h"

#include "base/os.h"
#include "base/tuning.h"
#include "cache/bin.h"
#include "cache/budget.h"
#include "cache/thread.h"

static bool is_own(struct mtp_cache *cache)
{
    return load_relaxed(&cache->owner) == mtp_thread_self();
}

/* Whether the owner has made no call for `duration`. The first look marks the cache as idle, and
 * the owner's next call overwrites that mark. */
static bool has_been_idle(struct mtp_cache *cache, uint64_t duration)
{
    uint64_t now = mtp_os_coarse_time();
    uint8_t activity = MTP_CACHE_INACTIVE;
    if (compare_swap(&cache->activity, &activity, MTP_CACHE_IDLE))
        store_relaxed(&cache->idle_since, now);
    return activity == MTP_CACHE_IDLE && now - load_relaxed(&cache->idle_since) >= duration;
}

static bool is_above_share(struct mtp_caches *caches, struct mtp_cache *cache)
{
    return !mtp_caches_unused_capacity(caches) &&
           load_relaxed(&cache->capacity_bytes) > 2 * mtp_caches_share(caches);
}

/* Returns the classes to empty in this cache: see enum mtp_victims. An orphan, whose thread has
 * ended, is always chosen, because locking and unlocking it retires it (registry.h). */
static mtp_class_set classes_to_take(struct mtp_caches *caches, struct mtp_cache *cache,
                                     enum mtp_victims victims)
{
    if (victims == MTP_ALL_CACHES || load_relaxed(&cache->lock) == MTP_CACHE_ORPHAN)
        return MTP_EVERY_CLASS;
    if (!load_relaxed(&cache->capacity_bytes))
        return 0;
    if (victims == MTP_OWN_CACHES)
        return is_own(cache) ? MTP_EVERY_CLASS : 0;
    if (victims == MTP_IDLE_CACHES)
        return has_been_idle(cache, 0) || is_above_share(caches, cache)
                   ? MTP_EVERY_CLASS
                   : mtp_bins_age(cache, caches->slabs);
    if (is_own(cache) ? !load_relaxed(&caches->slabs->is_shared)
                      : has_been_idle(cache, MTP_LONG_IDLE))
        return MTP_EVERY_CLASS;
    return mtp_bins_with_capacity(cache) & MTP_LARGE_CLASSES;
}

/* Locks a cache if it serves `queue`. Returns false if it does not, or if the deadline passes.
 * Reclaimers that wait take the locks in the order of the members' list, so they cannot
 * deadlock. */
static bool lock_if_serving(struct mtp_cache *cache, const struct mtp_queue *queue,
                            mtp_deadline deadline)
{
    for (unsigned round = 0; mtp_cache_serves(cache, queue);) {
        if (mtp_cache_try_lock(cache)) {
            if (mtp_cache_serves(cache, queue))
                return true;
            mtp_cache_unlock(cache);
        }
        if (!mtp_back_off_until(&round, deadline))
            break;
    }
    return false;
}

/* Waits until the owner has left the cache. Returns false at the deadline, or at once for a busy
 * cache that was inherited through a fork, since its owner may not exist. */
static bool wait_until_not_busy(struct mtp_cache *cache, mtp_deadline deadline)
{
    /* Pairs with the store in mtp_cache_leave(). */
    for (unsigned round = 0; load_acquire(&cache->activity) == MTP_CACHE_BUSY;)
        if (load_relaxed(&cache->is_inherited) || !mtp_back_off_until(&round, deadline))
            return false;
    return true;
}

/* A position in a pool's list of caches. An allocation pays for scavenging, so a scavenge visits
 * only a limited number of caches, and the next one resumes from there. A scavenge never waits for
 * a lock, so it cannot deadlock by starting in the middle of the list. */
struct walk {
    struct mtp_cache *last;
    size_t left;
};

static struct walk begin_walk(struct mtp_caches *caches, enum mtp_victims victims)
{
    return victims == MTP_SPARE_BLOCKS
               ? (struct walk){atomic_exchange(&caches->last_scavenged, NULL),
                               MTP_CACHES_PER_SCAVENGE}
               : (struct walk){NULL, SIZE_MAX};
}

static struct mtp_cache *next_in_walk(struct mtp_caches *caches, struct walk *walk)
{
    struct mtp_cache *next = mtp_caches_next_member(caches, walk->last);
    if (next && !walk->left--) {
        atomic_store(&caches->last_scavenged, walk->last);
        return NULL;
    }
    return walk->last = next;
}

struct mtp_reclaimed_caches mtp_caches_reclaim(struct mtp_caches *caches, struct mtp_queue *queue,
                                               enum mtp_victims victims, mtp_deadline deadline)
{
    struct mtp_reclaimed_caches reclaimed = {0};
    if (victims <= MTP_ONLY_DEPOTS)
        return reclaimed;
    /* First lock and close all the victims, so that one barrier is enough for all of them. */
    bool has_other_owners = false;
    struct mtp_cache *closed = NULL;
    struct walk walk = begin_walk(caches, victims);
    for (struct mtp_cache *cache; (cache = next_in_walk(caches, &walk));) {
        mtp_class_set classes =
            mtp_cache_serves(cache, queue) ? classes_to_take(caches, cache, victims) : 0;
        reclaimed.has_more |= load_relaxed(&cache->capacity_bytes) != 0;
        if (!classes)
            continue;
        if (!lock_if_serving(cache, queue, deadline)) {
            reclaimed.incomplete |= mtp_deadline_has_passed(deadline);
        } else if (load_relaxed(&cache->is_emptied) ||
                   load_relaxed(&cache->lock) & MTP_CACHE_ORPHAN) {
            mtp_cache_unlock(cache);
        } else {
            atomic_store(&cache->key, MTP_KEY_CLOSED);
            has_other_owners |= !is_own(cache);
            cache->classes_to_take = classes;
            cache->next_victim = closed;
            closed = cache;
        }
    }

    /* Pairs with the compiler barrier in mtp_cache_enter(). */
    bool owners_see_closed =
        !has_other_owners || mtp_os_barrier_all_threads(victims == MTP_ALL_CACHES);
    for (struct mtp_cache *cache; (cache = closed);) {
        closed = cache->next_victim;
        if ((owners_see_closed || is_own(cache)) && wait_until_not_busy(cache, deadline)) {
            reclaimed.bytes += mtp_bins_empty(cache, cache->classes_to_take);
            store_relaxed(&cache->is_emptied, cache->classes_to_take == MTP_EVERY_CLASS);
        } else {
            reclaimed.incomplete = true;
        }
        mtp_cache_unlock(cache);
    }
    return reclaimed;
}
