/* The fast paths: a hit in a cache that the caller has entered and found to be the right one. The
 * public calls and the drop-in malloc both inline these. Each gives NULL or false, having changed
 * nothing, when the slow path must decide. */
#ifndef MTP_POOL_HIT_H
#define MTP_POOL_HIT_H

#include "pool/pool.h"

MTP_ALWAYS_INLINE void *mtp_hit_alloc_tracked(mtpool *pool, struct mtp_cache *cache, size_t size)
{
    size_t size_class = load_relaxed(&pool->class_by_step[mtp_step_of(size)]);
    union mtp_word *top = load_stable(&cache->tops[size_class]) - MTP_TRACKED_WORDS;
    void *block = top[0].block;
    if (likely(block)) {
        store_relaxed(top[1].state, cache->tag);
        store_relaxed(&cache->tops[size_class], top);
    }
    return block;
}

MTP_ALWAYS_INLINE void *mtp_hit_alloc_untracked(mtpool *pool, struct mtp_cache *cache, size_t size)
{
    if (unlikely(size > MTP_MAX_SMALL))
        return mtp_hit_alloc_tracked(pool, cache, size);
    size_t size_class =
        load_relaxed(&pool->class_by_quanta[(size + MTP_QUANTUM - 1) / MTP_QUANTUM]);
    union mtp_word *top = load_stable(&cache->tops[size_class]) - MTP_UNTRACKED_WORDS;
    void *block = top->block;
    if (likely(block))
        store_relaxed(&cache->tops[size_class], top);
    return block;
}

/* The span of the block that starts at an address, if the first place to look has it. */
MTP_ALWAYS_INLINE struct mtp_span *mtp_hit_span(mtpool *pool, const void *block, size_t *index)
{
    struct mtp_map *map = &pool->store.map;
    struct mtp_leaf *leaf;
    if (unlikely(!mtp_map_first_leaf(map, (uintptr_t)block, &leaf)))
        return NULL;
    size_t page = mtp_page_index((uintptr_t)block);
    uint64_t reciprocal = map->reciprocals[load_relaxed(&leaf->classes[page])];
    struct mtp_span *span = load_acquire(&leaf->spans[page]); /* pairs with its publishing */
    return likely(span) && mtp_block_index(span, reciprocal, (uintptr_t)block, index) ? span : NULL;
}

enum mtp_accepted_tags {
    MTP_OWN_TAG, /* the block must have been allocated on the cache's lane */
    MTP_ANY_TAG
};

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

/* A page that holds no slab has no class, whose bin never has room; large blocks are tracked. */
MTP_ALWAYS_INLINE bool mtp_hit_free_untracked(mtpool *pool, struct mtp_cache *cache, void *block)
{
    struct mtp_leaf *leaf;
    if (unlikely(!mtp_map_first_leaf(&pool->store.map, (uintptr_t)block, &leaf)))
        return false;
    size_t size_class = load_stable(&leaf->classes[mtp_page_index((uintptr_t)block)]);
    union mtp_word *top = load_stable(&cache->tops[size_class]);
    if (unlikely(top == cache->limits[size_class]))
        return size_class == MTP_NO_CLASS && mtp_hit_free_tracked(pool, cache, block, MTP_OWN_TAG);
    top->block = block;
    store_relaxed(&cache->tops[size_class], top + MTP_UNTRACKED_WORDS);
    return true;
}

#endif
