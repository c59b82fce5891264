/* The fast paths, which allocate from and free to the calling thread's cache. The public calls and
 * the drop-in malloc inline mtp_hit_alloc() and mtp_hit_free() with constant arguments, so unused
 * branches disappear. On a miss these return NULL or false, having changed no bin, and the caller
 * takes the slow path. The drop-in malloc first tries shorter paths of its own (preload/heap.h).
 *
 * A bin has one of two kinds of entry. A "tracked" entry holds a block's address and a pointer to
 * its state. The state of a live block is the *tag* of its queue, a number that tells its stream.
 * An "untracked" entry holds only the address. A cache in untracked mode uses those for small
 * blocks, and still tracks large ones.
 *
 * An untracked allocation makes five loads: the cache from the thread-local `slot`
 * (cache/thread.h), its key (cache/cache.h), the size class, the top of the bin, and the block.
 * A tracked one also loads the state's address and the tag, and on a stream the pool's address.
 * A free makes more, since it must look the block up in the address map. */
#ifndef MTP_POOL_HIT_H
#define MTP_POOL_HIT_H

#include "pool/sampling.h"

/* Pops a tracked entry and marks its block as live. An empty bin has a NULL on top. */
MTP_ALWAYS_INLINE void *mtp_hit_alloc_tracked(const struct mtp_class_tables *classes,
                                              struct mtp_cache *cache, size_t size)
{
    size_t size_class = load_relaxed(&classes->by_step[mtp_step_of(size)]);
    union mtp_word *top = load_stable(&cache->tops[size_class]) - MTP_TRACKED_WORDS;
    void *block = top[0].block;
    if (likely(block)) {
        store_relaxed(top[1].state, cache->tag);
        store_relaxed(&cache->tops[size_class], top);
    }
    return block;
}

/* Returns the class for a size of at most MTP_MAX_SMALL. */
MTP_ALWAYS_INLINE size_t mtp_hit_class_for(const struct mtp_class_tables *classes,
                                           size_t small_size)
{
    return load_relaxed(&classes->by_quanta[(small_size + MTP_TINY - 1) / MTP_TINY]);
}

/* These two pop and push an untracked entry. */
MTP_ALWAYS_INLINE void *mtp_hit_pop(struct mtp_cache *cache, size_t size_class)
{
    union mtp_word *top = load_stable(&cache->tops[size_class]);
    void *block = top[-MTP_UNTRACKED_WORDS].block;
    if (likely(block))
        store_relaxed(&cache->tops[size_class], top - MTP_UNTRACKED_WORDS);
    return block;
}

MTP_ALWAYS_INLINE bool mtp_hit_push(struct mtp_cache *cache, size_t size_class, void *block)
{
    union mtp_word *top = load_stable(&cache->tops[size_class]);
    if (unlikely(top == cache->limits[size_class]))
        return false;
    top->block = block;
    store_relaxed(&cache->tops[size_class], top + MTP_UNTRACKED_WORDS);
    return true;
}

MTP_ALWAYS_INLINE void *mtp_hit_alloc_untracked(const struct mtp_class_tables *classes,
                                                struct mtp_cache *cache, size_t size)
{
    return likely(size <= MTP_MAX_SMALL) ? mtp_hit_pop(cache, mtp_hit_class_for(classes, size))
                                         : mtp_hit_alloc_tracked(classes, cache, size);
}

/* Returns the span of the block that starts at an address, and sets the block's index in the
 * span. Returns NULL if there is no such block, but also if its leaf of the address map is not
 * the first in its hash chain. Only slow paths search the rest of the chain. */
MTP_ALWAYS_INLINE struct mtp_span *mtp_hit_span(mtpool *pool, const void *block, size_t *index)
{
    struct mtp_map *map = &pool->store.map;
    struct mtp_leaf *leaf;
    if (unlikely(!mtp_map_first_leaf(map, (uintptr_t)block, &leaf)))
        return NULL;
    size_t page = mtp_page_index((uintptr_t)block);
    uint64_t reciprocal = map->reciprocals[load_relaxed(&leaf->classes[page])];
    /* This pairs with the store that published the span. */
    struct mtp_span *span = load_acquire(&leaf->spans[page]);
    return likely(span) && mtp_block_index(span, reciprocal, (uintptr_t)block, index) ? span : NULL;
}

/* Returns the block size of the slab that contains an address, or 0 if there is none. Like
 * mtp_hit_span(), it looks only in the first leaf of a chain. */
MTP_ALWAYS_INLINE size_t mtp_hit_small_size(mtpool *pool, const void *block)
{
    struct mtp_map *map = &pool->store.map;
    struct mtp_leaf *leaf;
    return likely(mtp_map_first_leaf(map, (uintptr_t)block, &leaf))
               ? map->block_sizes[load_relaxed(&leaf->classes[mtp_page_index((uintptr_t)block)])]
               : 0;
}

/* Which live blocks a free may put in the cache, by the tag of the queue in their state. */
enum mtp_accepted_tags {
    MTP_OWN_TAG, /* the block must have been allocated on the cache's queue */
    MTP_ANY_TAG
};

/* Checks that a block is live, marks it as free, and pushes a tracked entry. */
MTP_ALWAYS_INLINE bool mtp_hit_free_tracked(mtpool *pool, struct mtp_cache *cache, void *block,
                                            enum mtp_accepted_tags accepted)
{
    size_t index;
    struct mtp_span *span = mtp_hit_span(pool, block, &index);
    if (unlikely(!span))
        return false;
    mtp_state *state = load_stable(&span->states) + index;
    size_t size_class = load_stable(&span->size_class);
    union mtp_word *top = load_stable(&cache->tops[size_class]);
    uint16_t tag = load_relaxed(state);
    if (unlikely(accepted == MTP_OWN_TAG ? tag != cache->tag : !mtp_state_is_tag(tag)) ||
        unlikely(top == cache->limits[size_class]))
        return false;
    store_relaxed(state, MTP_STATE_FREE);
    top[0].block = block;
    top[1].state = state;
    store_relaxed(&cache->tops[size_class], top + MTP_TRACKED_WORDS);
    return true;
}

/* A page without a slab has MTP_NO_CLASS, whose bin is always full. So the push fails for a large
 * block, which is then freed as a tracked one. */
MTP_ALWAYS_INLINE bool mtp_hit_free_untracked(mtpool *pool, struct mtp_cache *cache, void *block)
{
    struct mtp_leaf *leaf;
    if (unlikely(!mtp_map_first_leaf(&pool->store.map, (uintptr_t)block, &leaf)))
        return false;
    size_t size_class = load_stable(&leaf->classes[mtp_page_index((uintptr_t)block)]);
    if (likely(mtp_hit_push(cache, size_class, block)))
        return true;
    return size_class == MTP_NO_CLASS && mtp_hit_free_tracked(pool, cache, block, MTP_OWN_TAG);
}

/* ---- Complete fast paths ---- */

/* The kinds of cache that an inlined fast path has code for. */
enum mtp_hit_modes {
    MTP_HIT_TRACKED = 1,
    MTP_HIT_UNTRACKED = 2,
    MTP_HIT_EITHER = MTP_HIT_TRACKED | MTP_HIT_UNTRACKED
};

/* Whether a cache's key says that it is open, untracked and for this queue. The drop-in malloc's
 * slot never holds another pool's cache, so there only the mode needs checking. */
MTP_ALWAYS_INLINE bool mtp_key_is_untracked(uintptr_t key, const struct mtp_queue *queue,
                                            enum mtp_slot slot)
{
    return slot == MTP_SLOT_MALLOC ? key & MTP_KEY_UNTRACKED
                                   : key == (uintptr_t)queue + MTP_KEY_UNTRACKED;
}

/* Returns the pool of a queue. A plain queue has the same address as its pool. `queue` comes from
 * the program and may be invalid or NULL, so call this only after it has matched a cache's key. */
MTP_ALWAYS_INLINE mtpool *mtp_hit_pool(struct mtp_queue *queue, enum mtp_slot slot)
{
    return slot == MTP_SLOT_STREAM ? mtp_pool_of(queue) : (mtpool *)queue;
}

static inline struct mtp_queue *mtp_plain_queue(mtpool *pool)
{
    return (struct mtp_queue *)pool;
}

/* Returns the tables that give a size its class. `is_counted` chooses those for
 * mtp_hit_alloc_counted(), which still work while the pool is sampling for a heap profile. */
MTP_ALWAYS_INLINE const struct mtp_class_tables *
mtp_hit_classes(struct mtp_queue *queue, enum mtp_slot slot, bool is_counted)
{
    mtpool *pool = mtp_hit_pool(queue, slot);
    return is_counted ? &pool->counted_classes : &pool->classes;
}

MTP_ALWAYS_INLINE void *mtp_hit_take(struct mtp_queue *queue, enum mtp_slot slot,
                                     enum mtp_hit_modes modes, bool is_counted, size_t size)
{
    struct mtp_cache *cache = mtpool_private_recent[slot];
    uintptr_t key = mtp_cache_enter(cache);
    void *block = NULL;
    if (modes & MTP_HIT_TRACKED && likely(key == (uintptr_t)queue + MTP_KEY_TRACKED))
        block = mtp_hit_alloc_tracked(mtp_hit_classes(queue, slot, is_counted), cache, size);
    else if (modes & MTP_HIT_UNTRACKED && likely(mtp_key_is_untracked(key, queue, slot)))
        block = mtp_hit_alloc_untracked(mtp_hit_classes(queue, slot, is_counted), cache, size);
    mtp_cache_leave(cache);
    return block;
}

MTP_ALWAYS_INLINE void *mtp_hit_alloc(struct mtp_queue *queue, enum mtp_slot slot,
                                      enum mtp_hit_modes modes, size_t size)
{
    return mtp_hit_take(queue, slot, modes, false, size);
}

/* While a pool is sampling, mtp_hit_alloc() always misses and the caller tries this next. It counts
 * down to the next sample, and misses if the block is to be sampled. That way a pool that is not
 * sampling pays nothing for the countdown. */
MTP_ALWAYS_INLINE void *mtp_hit_alloc_counted(struct mtp_queue *queue, enum mtp_slot slot,
                                              enum mtp_hit_modes modes, uint64_t rate, size_t size)
{
    uint64_t left;
    void *block = likely(mtp_sampler_passes(rate, size, &left))
                      ? mtp_hit_take(queue, slot, modes, true, size)
                      : NULL;
    if (likely(block))
        mtpool_private_sampler.left = left;
    return block;
}

MTP_ALWAYS_INLINE bool mtp_hit_free(struct mtp_queue *queue, enum mtp_slot slot,
                                    enum mtp_hit_modes modes, enum mtp_accepted_tags accepted,
                                    void *block)
{
    struct mtp_cache *cache = mtpool_private_recent[slot];
    uintptr_t key = mtp_cache_enter(cache);
    bool hit = false;
    if (modes & MTP_HIT_TRACKED && likely(key == (uintptr_t)queue + MTP_KEY_TRACKED))
        hit = mtp_hit_free_tracked(mtp_hit_pool(queue, slot), cache, block, accepted);
    else if (modes & MTP_HIT_UNTRACKED && likely(mtp_key_is_untracked(key, queue, slot)))
        hit = mtp_hit_free_untracked(mtp_hit_pool(queue, slot), cache, block);
    mtp_cache_leave(cache);
    return hit;
}

#endif
