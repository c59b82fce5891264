/* Creating, binding, locking and retiring caches. */
#include "cache/registry.h"

#include "base/os.h"
#include "cache/bin.h"

#include <string.h>

struct mtp_cache mtp_no_cache = {.key = MTP_KEY_CLOSED, .lock = MTP_CACHE_LOCKED};

static struct mtp_append_list all_caches;
static struct mtp_stack spare_caches; /* unused caches that are members of no pool */

struct mtp_cache *mtp_cache_next(struct mtp_cache *cache)
{
    struct mtp_link *link = cache ? cache->link.next : mtp_append_list_first(&all_caches);
    return link ? container_of(link, struct mtp_cache, link) : NULL;
}

/* ---- The lock ---- */

bool mtp_cache_try_lock(struct mtp_cache *cache)
{
    return !(load_relaxed(&cache->lock) & MTP_CACHE_LOCKED) &&
           !(atomic_fetch_or(&cache->lock, MTP_CACHE_LOCKED) & MTP_CACHE_LOCKED);
}

/* Closes a cache, and drops its share of the thread's budget. The caller clears `queue`. */
static void unbind(struct mtp_cache *cache)
{
    struct mtp_budget_usage *usage = cache->usage;
    cache->usage = NULL;
    store_relaxed(&cache->key, MTP_KEY_CLOSED);
    store_relaxed(&cache->is_emptied, true);
    if (usage) {
        struct mtp_caches *caches = load_relaxed(&cache->caches);
        sub_relaxed(&caches->bound_count, 1);
        if (atomic_fetch_sub(&usage->caches, 1) == 1)
            mtp_meta_free(caches->slabs->meta, usage, sizeof *usage);
    }
}

/* Empties a locked cache whose owner has ended, and makes it a spare. This must all happen before
 * the lock is released, because only the lock keeps the pool's list of spares alive. */
static void retire_orphan(struct mtp_cache *cache)
{
    /* If the owner disappeared in the middle of a call, as at a fork, the bins cannot be trusted
     * and their blocks are abandoned. The load pairs with the store in mtp_cache_leave(), because
     * this thread may not have synchronized with the owner's end. */
    if (load_acquire(&cache->activity) == MTP_CACHE_BUSY || !mtp_cache_serves(cache, NULL))
        mtp_bins_reset(cache);
    else
        mtp_bins_empty(cache, MTP_EVERY_CLASS);
    store_relaxed(&cache->activity, MTP_CACHE_INACTIVE);
    store_relaxed(&cache->is_inherited, false);
    unbind(cache);
    atomic_store(&cache->queue, NULL);
    store_relaxed(&cache->owner, NULL);
    atomic_store(&cache->lock, MTP_CACHE_LOCKED);
    struct mtp_caches *caches = load_relaxed(&cache->caches);
    mtp_stack_push(caches ? &caches->spares : &spare_caches, &cache->spare_link);
}

/* This is a loop because a retired cache is a spare while it is still locked. Another thread can
 * take it, end, and make it an orphan again before the next attempt to unlock. */
void mtp_cache_unlock(struct mtp_cache *cache)
{
    MTP_ASSERT(load_relaxed(&cache->lock) & MTP_CACHE_LOCKED);
    mtp_race_point();
    for (unsigned held = MTP_CACHE_LOCKED; !compare_swap(&cache->lock, &held, 0);
         held = MTP_CACHE_LOCKED)
        retire_orphan(cache);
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
                    const struct mtp_cache *sibling, struct mtp_thread *owner)
{
    MTP_ASSERT(!mtp_cache_serves(cache, NULL));
    struct mtp_budget_usage *usage =
        sibling ? sibling->usage : mtp_meta_alloc(caches->slabs->meta, sizeof *usage);
    if (!usage)
        return false;
    struct mtp_thread *first = NULL;
    if (!compare_swap(&caches->first_owner, &first, owner) && first != owner)
        store_relaxed(&caches->slabs->is_shared, true);
    if (!load_relaxed(&cache->caches)) {
        atomic_store(&cache->caches, caches);
        mtp_append_list_add(&caches->members, &cache->member_link);
    }
    MTP_ASSERT(load_relaxed(&cache->caches) == caches);
    atomic_fetch_add(&usage->caches, 1);
    add_relaxed(&caches->bound_count, 1);
    cache->usage = usage;
    cache->growth_refusals = 0;
    atomic_store(&cache->queue, queue);
    mtp_cache_reopen(cache);
    return true;
}

/* A cache must not reopen after its queue has been made uncacheable. The thread that clears
 * `cacheable` then locks each of the queue's caches, and this function rechecks the flag under the
 * lock. So either that thread closes the cache afterwards, or this function sees the cleared
 * flag. */
bool mtp_cache_reopen(struct mtp_cache *cache)
{
    struct mtp_queue *queue = load_relaxed(&cache->queue);
    if (!queue || !load_relaxed(&queue->cacheable) || !mtp_cache_try_lock(cache))
        return false;
    bool allowed = atomic_load(&queue->cacheable);
    if (allowed) {
        memset(cache->demand, 0, sizeof cache->demand);
        cache->tag = load_relaxed(&queue->tag);
        store_relaxed(&cache->is_emptied, false);
        store_relaxed(&cache->key, (uintptr_t)queue + load_relaxed(&cache->caches)->mode);
    }
    mtp_cache_unlock(cache);
    return allowed;
}

void mtp_cache_disown(struct mtp_cache *cache)
{
    if (!(atomic_fetch_or(&cache->lock, MTP_CACHE_LOCKED | MTP_CACHE_ORPHAN) & MTP_CACHE_LOCKED))
        mtp_cache_unlock(cache);
}

/* ---- Pools ---- */

void mtp_caches_unbind(struct mtp_caches *caches)
{
    struct mtp_link *members = mtp_append_list_take_all(&caches->members);
    for (struct mtp_link *link; (link = mtp_list_pop(&members));) {
        struct mtp_cache *cache = container_of(link, struct mtp_cache, member_link);
        for (unsigned round = 0; !mtp_cache_try_lock(cache);)
            mtp_os_back_off(&round);
        bool was_bound = mtp_cache_serves(cache, NULL);
        /* Unlocking will move a spare that is marked like this to the list for all pools. */
        if (!was_bound && !load_relaxed(&cache->owner))
            atomic_fetch_or(&cache->lock, MTP_CACHE_ORPHAN);
        mtp_bins_reset(cache);
        unbind(cache);
        atomic_store(&cache->caches, NULL);
        if (was_bound)
            atomic_store(&cache->queue, NULL); /* from here on the owner may bind it again */
        mtp_cache_unlock(cache);
    }
}

size_t mtp_caches_bytes(struct mtp_caches *caches, const struct mtp_queue *queue)
{
    size_t bytes = 0;
    for (struct mtp_cache *cache = NULL; (cache = mtp_caches_next_member(caches, cache));)
        if (mtp_cache_serves(cache, queue))
            bytes += mtp_bins_bytes(cache, caches->slabs);
    return bytes;
}

size_t mtp_caches_metadata(struct mtp_caches *caches)
{
    return load_relaxed(&caches->bound_count) * sizeof(struct mtp_cache);
}
