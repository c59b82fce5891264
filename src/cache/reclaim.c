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

struct mtp_cache mtp_no_cache = {.key = MTP_KEY_CLOSED, .guard = HELD};

static struct mtp_append_list all_caches;
static struct mtp_stack spare_caches;

/* NULL starts and ends the walk. */
static struct mtp_cache *next_cache(struct mtp_cache *cache)
{
    struct mtp_link *link = cache ? cache->link.next : mtp_append_list_first(&all_caches);
    return link ? container_of(link, struct mtp_cache, link) : NULL;
}

/* The same for one pool's. */
static struct mtp_cache *next_member(struct mtp_caches *caches, struct mtp_cache *cache)
{
    struct mtp_link *link =
        cache ? cache->member_link.next : mtp_append_list_first(&caches->members);
    return link ? container_of(link, struct mtp_cache, member_link) : NULL;
}

/* With NULL, any queue. */
static bool serves(struct mtp_cache *cache, const struct mtp_queue *queue)
{
    struct mtp_queue *served = atomic_load(&cache->queue);
    return queue ? served == queue : served != NULL;
}

/* ---- The guard ---- */

static bool try_guard(struct mtp_cache *cache)
{
    return !(load_relaxed(&cache->guard) & HELD) && !(atomic_fetch_or(&cache->guard, HELD) & HELD);
}

static void unbind(struct mtp_cache *cache)
{
    struct mtp_spending *spending = cache->spending;
    cache->spending = NULL;
    store_relaxed(&cache->key, MTP_KEY_CLOSED);
    store_relaxed(&cache->emptied, true);
    if (spending) {
        struct mtp_caches *caches = load_relaxed(&cache->caches);
        sub_relaxed(&caches->bound_count, 1);
        if (atomic_fetch_sub(&spending->caches, 1) == 1)
            mtp_meta_free(caches->slabs->meta, spending, sizeof *spending);
    }
}

/* It is among the spares before the guard is let go, since only the guard keeps its pool alive. */
static void retire_orphan(struct mtp_cache *cache)
{
    /* If its owner vanished in a call, nobody knows which blocks are still in it. The load pairs
     * with the store in mtp_cache_leave(), since we may not have seen the owner end. */
    if (load_acquire(&cache->activity) == MTP_BUSY || !serves(cache, NULL))
        mtp_bins_reset(cache);
    else
        mtp_bins_empty(cache, MTP_EVERY_CLASS);
    store_relaxed(&cache->activity, MTP_RESTING);
    store_relaxed(&cache->is_inherited, false);
    unbind(cache);
    atomic_store(&cache->queue, NULL);
    store_relaxed(&cache->owner, NULL);
    atomic_store(&cache->guard, HELD);
    struct mtp_caches *caches = load_relaxed(&cache->caches);
    mtp_stack_push(caches ? &caches->spares : &spare_caches, &cache->spare_link);
}

/* An orphan's next owner may have come and gone before the second try. */
static void unlock_guard(struct mtp_cache *cache)
{
    mtp_race_point();
    for (unsigned held = HELD; !compare_swap(&cache->guard, &held, 0); held = HELD)
        retire_orphan(cache);
}

/* Guards are taken in the order of the list, so two reclaimers that wait cannot deadlock. */
static bool guard_if_serving(struct mtp_cache *cache, const struct mtp_queue *queue,
                             mtp_deadline deadline)
{
    for (unsigned round = 0; serves(cache, queue);) {
        if (try_guard(cache)) {
            if (serves(cache, queue))
                return true;
            unlock_guard(cache);
        }
        if (!mtp_back_off_until(&round, deadline))
            break;
    }
    return false;
}

/* ---- Owners ---- */

struct mtp_cache *mtp_cache_create(struct mtp_caches *caches, struct mtp_thread *owner)
{
    struct mtp_link *spare = mtp_stack_pop(&caches->spares);
    if (!spare)
        spare = mtp_stack_pop(&spare_caches);
    struct mtp_cache *cache = spare ? container_of(spare, struct mtp_cache, spare_link)
                                    : mtp_meta_alloc(&mtp_process_meta, sizeof *cache);
    if (!cache)
        return NULL;
    if (!spare) {
        mtp_bins_reset(cache);
        unbind(cache);
        mtp_append_list_add(&all_caches, &cache->link);
    }
    store_release(&cache->owner, owner); /* pairs with the load in mtp_caches_keep_only() */
    return cache;
}

bool mtp_cache_bind(struct mtp_cache *cache, struct mtp_caches *caches, struct mtp_queue *queue,
                    const struct mtp_cache *sibling)
{
    MTP_ASSERT(!serves(cache, NULL));
    struct mtp_spending *spending =
        sibling ? sibling->spending : mtp_meta_alloc(caches->slabs->meta, sizeof *spending);
    if (!spending)
        return false;
    struct mtp_thread *first = NULL;
    if (!compare_swap(&caches->first_owner, &first, mtp_thread_self()) &&
        first != mtp_thread_self())
        store_relaxed(&caches->slabs->is_shared, true);
    if (!load_relaxed(&cache->caches)) {
        atomic_store(&cache->caches, caches);
        mtp_append_list_add(&caches->members, &cache->member_link);
    }
    MTP_ASSERT(load_relaxed(&cache->caches) == caches);
    atomic_fetch_add(&spending->caches, 1);
    add_relaxed(&caches->bound_count, 1);
    cache->spending = spending;
    cache->refusals = 0;
    atomic_store(&cache->queue, queue);
    mtp_cache_reopen(cache);
    return true;
}

/* Whoever makes a queue uncacheable then takes the guard of each of its caches. So either that
 * thread closes this one, or this one sees the flag. */
bool mtp_cache_reopen(struct mtp_cache *cache)
{
    struct mtp_queue *queue = load_relaxed(&cache->queue);
    if (!queue || !load_relaxed(&queue->cacheable) || !try_guard(cache))
        return false;
    bool allowed = atomic_load(&queue->cacheable);
    if (allowed) {
        memset(cache->demand, 0, sizeof cache->demand);
        cache->tag = load_relaxed(&queue->tag);
        store_relaxed(&cache->emptied, false);
        store_relaxed(&cache->key, (uintptr_t)queue + load_relaxed(&cache->caches)->mode);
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

static bool is_above_share(struct mtp_caches *caches, struct mtp_cache *cache)
{
    return !mtp_caches_room(caches) &&
           load_relaxed(&cache->capacity_bytes) > 2 * mtp_caches_share(caches);
}

static mtp_class_set classes_to_take(struct mtp_caches *caches, struct mtp_cache *cache,
                                     enum mtp_victims victims)
{
    if (victims == MTP_ALL_CACHES || load_relaxed(&cache->guard) == ORPHAN)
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
    return mtp_bins_with_room(cache) & MTP_LARGE_CLASSES;
}

static bool await_rest(struct mtp_cache *cache, mtp_deadline deadline)
{
    /* Pairs with the store in mtp_cache_leave(). */
    for (unsigned round = 0; load_acquire(&cache->activity) == MTP_BUSY;)
        if (load_relaxed(&cache->is_inherited) || !mtp_back_off_until(&round, deadline))
            return false;
    return true;
}

/* A request pays for a scavenging, so that takes a few caches at a time. It waits for no guard, and
 * therefore need not start at the head of the list. */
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
    struct mtp_cache *next = next_member(caches, walk->last);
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
    bool has_other_owners = false;
    struct mtp_cache *closed = NULL;
    struct walk walk = begin_walk(caches, victims);
    for (struct mtp_cache *cache; (cache = next_in_walk(caches, &walk));) {
        mtp_class_set classes = serves(cache, queue) ? classes_to_take(caches, cache, victims) : 0;
        reclaimed.has_more |= load_relaxed(&cache->capacity_bytes) != 0;
        if (!classes)
            continue;
        if (!guard_if_serving(cache, queue, deadline)) {
            reclaimed.incomplete |= mtp_deadline_has_passed(deadline);
        } else if (load_relaxed(&cache->emptied) || load_relaxed(&cache->guard) & ORPHAN) {
            unlock_guard(cache);
        } else {
            atomic_store(&cache->key, MTP_KEY_CLOSED);
            has_other_owners |= !is_own(cache);
            cache->classes_to_take = classes;
            cache->next_victim = closed;
            closed = cache;
        }
    }

    /* Pairs with the compiler barrier in mtp_cache_enter(). */
    bool owners_know = !has_other_owners || mtp_os_barrier_all_threads(victims == MTP_ALL_CACHES);
    for (struct mtp_cache *cache; (cache = closed);) {
        closed = cache->next_victim;
        if ((owners_know || is_own(cache)) && await_rest(cache, deadline)) {
            reclaimed.bytes += mtp_bins_empty(cache, cache->classes_to_take);
            store_relaxed(&cache->emptied, cache->classes_to_take == MTP_EVERY_CLASS);
        } else {
            reclaimed.incomplete = true;
        }
        unlock_guard(cache);
    }
    return reclaimed;
}

void mtp_caches_unbind(struct mtp_caches *caches)
{
    struct mtp_link *members = mtp_append_list_take_all(&caches->members);
    for (struct mtp_link *link; (link = mtp_list_pop(&members));) {
        struct mtp_cache *cache = container_of(link, struct mtp_cache, member_link);
        for (unsigned round = 0; !try_guard(cache);)
            mtp_os_back_off(&round);
        bool was_bound = serves(cache, NULL);
        if (!was_bound && !load_relaxed(&cache->owner))
            atomic_fetch_or(&cache->guard, ORPHAN); /* a spare, now for any pool */
        mtp_bins_reset(cache);
        unbind(cache);
        atomic_store(&cache->caches, NULL);
        if (was_bound)
            atomic_store(&cache->queue, NULL); /* from here on the owner may bind it again */
        unlock_guard(cache);
    }
}

/* ---- Statistics ---- */

size_t mtp_caches_bytes(struct mtp_caches *caches, const struct mtp_queue *queue)
{
    size_t bytes = 0;
    for (struct mtp_cache *cache = NULL; (cache = next_member(caches, cache));)
        if (serves(cache, queue))
            bytes += mtp_bins_bytes(cache, caches->slabs);
    return bytes;
}

size_t mtp_caches_metadata(struct mtp_caches *caches)
{
    return load_relaxed(&caches->bound_count) * sizeof(struct mtp_cache);
}

static size_t bound_of(struct mtp_caches *caches)
{
    size_t bytes;
    return !caches->budgets_in_all || __builtin_mul_overflow(load_relaxed(&caches->budget),
                                                             caches->budgets_in_all, &bytes)
               ? SIZE_MAX
               : bytes;
}

size_t mtp_caches_room(struct mtp_caches *caches)
{
    return subtract_or_zero(bound_of(caches), load_relaxed(&caches->capacity_bytes));
}

size_t mtp_caches_share(struct mtp_caches *caches)
{
    return bound_of(caches) / max_size(load_relaxed(&caches->bound_count), 1);
}

/* ---- Fork ---- */

void mtp_caches_after_fork(void)
{
    mtp_threads_after_fork();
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
    for (struct mtp_cache *cache = NULL; (cache = next_member(caches, cache));)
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
