#include "cache/reclaim.h"

#include "base/os.h"
#include "base/tuning.h"
#include "cache/bin.h"
#include "cache/thread.h"

#include <string.h>

enum {
    HELD = 1,
    ORPHAN = 2
};

/* The first class to take from a cache. */
enum {
    EVERY_CLASS = 1,
    LARGE_CLASSES = MTP_LAST_SMALL_CLASS + 1,
    NO_CLASSES = MTP_CLASS_COUNT
};

struct mtp_cache mtp_no_cache = {.key = MTP_KEY_CLOSED, .guard = HELD};

static struct mtp_roster all_caches;
static struct mtp_stack spare_caches;

/* NULL starts and ends the walk. */
static struct mtp_cache *next_cache(struct mtp_cache *cache)
{
    struct mtp_link *link = cache ? cache->link.next : mtp_roster_first(&all_caches);
    return link ? container_of(link, struct mtp_cache, link) : NULL;
}

static bool serves(struct mtp_cache *cache, const struct mtp_caches *caches,
                   const struct mtp_lane *lane)
{
    return atomic_load(&cache->caches) == caches && (!lane || atomic_load(&cache->lane) == lane);
}

/* ---- The guard ---- */

static bool try_guard(struct mtp_cache *cache)
{
    return !(load_relaxed(&cache->guard) & HELD) && !(atomic_fetch_or(&cache->guard, HELD) & HELD);
}

static void unbind(struct mtp_cache *cache)
{
    store_relaxed(&cache->key, MTP_KEY_CLOSED);
    store_relaxed(&cache->emptied, true);
    atomic_store(&cache->caches, NULL);
    atomic_store(&cache->lane, NULL); /* from here on the owner may bind it again */
}

static void unlock_guard(struct mtp_cache *cache)
{
    mtp_race_point();
    unsigned held = HELD;
    if (compare_swap(&cache->guard, &held, 0))
        return;
    /* An orphan. If its owner vanished in a call, nobody knows which blocks are still in it. The
     * load pairs with the store in mtp_cache_leave(), since we may not have seen the owner end. */
    if (load_acquire(&cache->activity) == MTP_BUSY || !load_relaxed(&cache->caches))
        mtp_bins_reset(cache);
    else
        mtp_bins_empty(cache, EVERY_CLASS);
    store_relaxed(&cache->activity, MTP_RESTING);
    store_relaxed(&cache->is_inherited, false);
    unbind(cache);
    store_relaxed(&cache->owner, NULL);
    atomic_store(&cache->guard, 0);
    mtp_stack_push(&spare_caches, &cache->spare_link);
}

/* Guards are taken in the order of the list, so two reclaimers that wait cannot deadlock. */
static bool guard_if_serving(struct mtp_cache *cache, const struct mtp_caches *caches,
                             const struct mtp_lane *lane, mtp_deadline deadline)
{
    for (unsigned round = 0; serves(cache, caches, lane);) {
        if (try_guard(cache)) {
            if (serves(cache, caches, lane))
                return true;
            unlock_guard(cache);
        }
        if (!mtp_back_off_until(&round, deadline))
            break;
    }
    return false;
}

/* ---- Owners ---- */

struct mtp_cache *mtp_cache_create(struct mtp_thread *owner)
{
    struct mtp_link *spare = mtp_stack_pop(&spare_caches);
    struct mtp_cache *cache = spare ? container_of(spare, struct mtp_cache, spare_link)
                                    : mtp_meta_alloc(&mtp_process_meta, sizeof *cache);
    if (!cache)
        return NULL;
    if (!spare) {
        mtp_bins_reset(cache);
        unbind(cache);
        mtp_roster_add(&all_caches, &cache->link);
    }
    store_release(&cache->owner, owner);
    return cache;
}

void mtp_cache_bind(struct mtp_cache *cache, struct mtp_caches *caches, struct mtp_lane *lane)
{
    struct mtp_thread *first = NULL;
    if (!compare_swap(&caches->first_owner, &first, mtp_thread_self()) &&
        first != mtp_thread_self())
        store_relaxed(&caches->is_shared, true);
    cache->refusals = 0;
    cache->allowance = SIZE_MAX;
    atomic_store(&cache->lane, lane);
    atomic_store(&cache->caches, caches);
    mtp_cache_reopen(cache);
}

/* Whoever makes a lane uncacheable then takes the guard of each of its caches. So either that
 * thread closes this one, or this one sees the flag. */
bool mtp_cache_reopen(struct mtp_cache *cache)
{
    struct mtp_lane *lane = load_relaxed(&cache->lane);
    if (!lane || !load_relaxed(&lane->cacheable) || !try_guard(cache))
        return false;
    bool allowed = atomic_load(&lane->cacheable);
    if (allowed) {
        memset(cache->demand, 0, sizeof cache->demand);
        cache->tag = load_relaxed(&lane->tag);
        store_relaxed(&cache->emptied, false);
        store_relaxed(&cache->key, (uintptr_t)lane + load_relaxed(&cache->caches)->mode);
    }
    unlock_guard(cache);
    return allowed;
}

void mtp_cache_disown(struct mtp_cache *cache)
{
    if (!(atomic_fetch_or(&cache->guard, HELD | ORPHAN) & HELD))
        unlock_guard(cache);
}

/* ---- Reclaiming ---- */

static bool is_own(struct mtp_cache *cache)
{
    return load_relaxed(&cache->owner) == mtp_thread_self();
}

/* Leaves a mark that the owner's next call wipes. */
static bool has_been_idle(struct mtp_cache *cache, uint64_t duration)
{
    uint64_t now = mtp_os_coarse_time();
    uint8_t activity = MTP_RESTING;
    if (compare_swap(&cache->activity, &activity, MTP_IDLE))
        store_relaxed(&cache->idle_since, now);
    return activity == MTP_IDLE && now - load_relaxed(&cache->idle_since) >= duration;
}

static unsigned classes_to_take(struct mtp_caches *caches, struct mtp_cache *cache,
                                enum mtp_victims victims)
{
    if (victims == MTP_ALL_CACHES || load_relaxed(&cache->guard) == ORPHAN)
        return EVERY_CLASS;
    if (!load_relaxed(&cache->capacity_bytes))
        return NO_CLASSES;
    if (victims == MTP_OWN_CACHES)
        return is_own(cache) ? EVERY_CLASS : NO_CLASSES;
    if (victims == MTP_IDLE_CACHES)
        return has_been_idle(cache, 0) ? EVERY_CLASS : NO_CLASSES;
    if (is_own(cache) ? !load_relaxed(&caches->is_shared) : has_been_idle(cache, MTP_LONG_IDLE))
        return EVERY_CLASS;
    return mtp_bins_have_room(cache, LARGE_CLASSES) ? LARGE_CLASSES : NO_CLASSES;
}

static bool await_rest(struct mtp_cache *cache, mtp_deadline deadline)
{
    /* Pairs with the store in mtp_cache_leave(). */
    for (unsigned round = 0; load_acquire(&cache->activity) == MTP_BUSY;)
        if (load_relaxed(&cache->is_inherited) || !mtp_back_off_until(&round, deadline))
            return false;
    return true;
}

struct mtp_reclaimed_caches mtp_caches_reclaim(struct mtp_caches *caches, struct mtp_lane *lane,
                                               enum mtp_victims victims, mtp_deadline deadline)
{
    struct mtp_reclaimed_caches reclaimed = {0};
    bool has_other_owners = false;
    struct mtp_cache *closed = NULL;
    for (struct mtp_cache *cache = NULL; (cache = next_cache(cache));) {
        unsigned first =
            serves(cache, caches, lane) ? classes_to_take(caches, cache, victims) : NO_CLASSES;
        if (first == NO_CLASSES)
            continue;
        if (!guard_if_serving(cache, caches, lane, deadline)) {
            reclaimed.incomplete |= mtp_deadline_has_passed(deadline);
        } else if (load_relaxed(&cache->emptied) || load_relaxed(&cache->guard) & ORPHAN) {
            unlock_guard(cache);
        } else {
            atomic_store(&cache->key, MTP_KEY_CLOSED);
            has_other_owners |= !is_own(cache);
            cache->first_class_to_take = first;
            cache->next_victim = closed;
            closed = cache;
        }
    }

    /* Pairs with the compiler barrier in mtp_cache_enter(). */
    bool owners_know = !has_other_owners || mtp_os_barrier_all_threads(victims == MTP_ALL_CACHES);
    for (struct mtp_cache *cache; (cache = closed);) {
        closed = cache->next_victim;
        if ((owners_know || is_own(cache)) && await_rest(cache, deadline)) {
            reclaimed.bytes += mtp_bins_empty(cache, cache->first_class_to_take);
            store_relaxed(&cache->emptied, cache->first_class_to_take == EVERY_CLASS);
        } else {
            reclaimed.incomplete = true;
        }
        unlock_guard(cache);
    }
    return reclaimed;
}

void mtp_caches_unbind(struct mtp_caches *caches)
{
    for (struct mtp_cache *cache = NULL; (cache = next_cache(cache));) {
        if (guard_if_serving(cache, caches, NULL, MTP_NEVER)) {
            mtp_bins_reset(cache);
            unbind(cache);
            unlock_guard(cache);
        }
    }
}

/* ---- Figures ---- */

size_t mtp_caches_bytes(struct mtp_caches *caches, const struct mtp_lane *lane)
{
    size_t bytes = 0;
    for (struct mtp_cache *cache = NULL; (cache = next_cache(cache));)
        if (serves(cache, caches, lane))
            bytes += mtp_bins_bytes(cache, caches->slabs);
    return bytes;
}

size_t mtp_caches_metadata(struct mtp_caches *caches)
{
    size_t bytes = 0;
    for (struct mtp_cache *cache = NULL; (cache = next_cache(cache));)
        if (serves(cache, caches, NULL))
            bytes += sizeof *cache;
    return bytes;
}

/* ---- Fork ---- */

void mtp_caches_after_fork(void)
{
    for (struct mtp_cache *cache = NULL; (cache = next_cache(cache));) {
        /* Whoever had the guard is gone. It touched the bins only if their owner could not, and
         * then nobody knows which blocks are still in them. The cache stays bound, since its owner
         * may have it in a slot. */
        unsigned guard = load_relaxed(&cache->guard);
        if (guard & HELD && (guard & ORPHAN || load_relaxed(&cache->key) == MTP_KEY_CLOSED))
            mtp_bins_reset(cache);
        if (guard & ORPHAN)
            store_relaxed(&cache->owner, NULL);
        store_relaxed(&cache->guard, guard & ORPHAN);
        store_relaxed(&cache->is_inherited, load_relaxed(&cache->owner) != NULL);
    }
}

void mtp_caches_close_after_fork(struct mtp_caches *caches)
{
    for (struct mtp_cache *cache = NULL; (cache = next_cache(cache));)
        if (serves(cache, caches, NULL))
            store_relaxed(&cache->key, MTP_KEY_CLOSED);
}

/* Most children go straight to exec, so orphans are left for the first reclaimer to empty. */
void mtp_caches_keep_only(const struct mtp_thread *survivor)
{
    for (struct mtp_cache *cache = NULL; (cache = next_cache(cache));) {
        /* The owner first: an orphan may be passing to a new thread, which is then seen with the
         * flag already clear. Pairs with the store in mtp_cache_create(). */
        struct mtp_thread *owner = load_acquire(&cache->owner);
        if (!owner || !load_relaxed(&cache->is_inherited))
            continue;
        if (owner == survivor) {
            store_relaxed(&cache->is_inherited, false);
        } else {
            store_relaxed(&cache->owner, NULL);
            atomic_fetch_or(&cache->guard, ORPHAN);
        }
    }
}
