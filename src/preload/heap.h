/* The drop-in malloc's view of its pool: the core's fast paths, inlined, and libc's conventions
 * around the slow ones. */
#ifndef MTP_PRELOAD_HEAP_H
#define MTP_PRELOAD_HEAP_H

#include "pool/hit.h"
#include "preload/bad_free.h"
#include "preload/guard.h"
#include "supply/state.h"

#include <errno.h>

#define MTP_EXPORT __attribute__((visibility("default")))

/* Under glibc, a program that wraps malloc() calls the real one as __libc_malloc(). musl uses those
 * names for the allocator of its own internals, which a static link must not replace in part. */
#ifndef __GLIBC__
#define MTP_LIBC_ALIAS(name) _Static_assert(true, "")
#elif __has_attribute(copy)
#define MTP_LIBC_ALIAS(name)                                                                       \
    MTP_EXPORT __typeof__(name) __libc_##name __attribute__((alias(#name), copy(name)))
#else
#define MTP_LIBC_ALIAS(name) MTP_EXPORT __typeof__(name) __libc_##name __attribute__((alias(#name)))
#endif

/* Made on first use. NULL only while that fails, or is under way in the calling thread. */
mtpool *mtp_malloc_pool(void);

extern _Atomic(mtpool *) mtp_the_malloc_pool __attribute__((visibility("hidden")));

static inline bool mtp_malloc_pool_exists(void)
{
    return load_acquire(&mtp_the_malloc_pool) != NULL; /* pairs with the store in create_pool() */
}

/* These leave errno alone, except that a failure to allocate sets ENOMEM. A profile puts a block
 * down to the return address where it cannot unwind the stack. */
void *mtp_malloc_slowly(size_t size, size_t alignment, struct mtp_range *fresh,
                        const void *return_address);
/* mtp_malloc_slowly(), for malloc() itself. */
void *mtp_malloc_after_miss(size_t size, const void *return_address);
void mtp_free_after_miss(void *block);
/* For a caller that has another way to go: a failure changes neither errno nor the statistics. */
void *mtp_malloc_speculatively(size_t size, bool wants_own_mapping, const void *return_address);

static inline void *mtp_refuse_overflow(void)
{
    errno = ENOMEM;
    return NULL;
}

/* For resizing. It aborts unless the pointer is a live block. */
size_t mtp_size_of_live_block(void *block);

/* Part of a block, leaving alone the pages that are zero already. */
void mtp_malloc_zero(char *block, size_t from, size_t until);

/* Prints one line to standard error, without stdio's buffers. */
void mtp_malloc_complain(const char *text, const char *more);

/* At a fixed address, so that the fast paths read its tables without first finding the cache. */
extern struct mtp_supply mtp_malloc_room __attribute__((visibility("hidden")));

/* For any pointer: the class of its slab, if that has marks in place of states, or else no class.
 */
MTP_ALWAYS_INLINE size_t mtp_marked_class(const void *pointer)
{
    mtpool *pool = &mtp_malloc_room.pool;
    struct mtp_leaf *leaf;
    return mtp_malloc_pool_exists() && !pool->domain.slabs.tracked &&
                   mtp_map_first_leaf(&pool->store.map, (uintptr_t)pointer, &leaf)
               ? load_relaxed(&leaf->classes[mtp_page_index((uintptr_t)pointer)])
               : MTP_NO_CLASS;
}

/* ---- The commonest hits: of a small block, with checks off, in the map's window ---- */

MTP_ALWAYS_INLINE void *mtp_malloc_hit(size_t size)
{
    if (unlikely(!mtp_is_small_and_unguarded(&mtp_malloc_room.pool, size)))
        return NULL;
    size_t size_class = mtp_hit_class_for(&mtp_malloc_room.pool.classes, size);
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_MALLOC];
    void *block =
        likely(mtp_cache_enter(cache) & MTP_KEY_UNTRACKED) ? mtp_hit_pop(cache, size_class) : NULL;
    mtp_cache_leave(cache);
    if (likely(block))
        *mtp_place_of_mark(block, size_class) = 0;
    return block;
}

/* Only a pool that exists, and checks no pointers, has a window. */
MTP_ALWAYS_INLINE bool mtp_class_in_flat_table(const void *block, size_t *size_class)
{
    struct mtp_map *map = &mtp_malloc_room.pool.store.map;
    size_t index;
    if (unlikely(!mtp_map_flat_table_has(map, (uintptr_t)block, &index)))
        return false;
    *size_class = load_relaxed(&map->flat_table[index]);
    return true;
}

MTP_ALWAYS_INLINE bool mtp_free_hit(void *block)
{
    size_t size_class;
    if (unlikely(!mtp_class_in_flat_table(block, &size_class)))
        return false;
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_MALLOC];
    bool hit = false;
    if (likely(mtp_cache_enter(cache) & MTP_KEY_UNTRACKED)) {
        /* The bin of no class never has room, so only a slab's memory is read. */
        union mtp_word *top = load_stable(&cache->tops[size_class]);
        volatile mtp_mark *place = mtp_place_of_mark(block, size_class);
        mtp_mark mark = mtp_mark_for(block);
        hit = likely(top != cache->limits[size_class]) && likely(*place != mark);
        if (hit) {
            *place = mark;
            top->block = block;
            store_relaxed(&cache->tops[size_class], top + MTP_UNTRACKED_WORDS);
        }
    }
    mtp_cache_leave(cache);
    return hit;
}

/* ---- Whole calls ---- */

MTP_ALWAYS_INLINE void *mtp_malloc(size_t size)
{
    void *block = mtp_malloc_hit(size);
    if (unlikely(!block))
        return mtp_malloc_after_miss(size, __builtin_return_address(0));
    __asm__("" : "+r"(block)); /* so that gcc loads it straight into the result's register */
    return block;
}

MTP_ALWAYS_INLINE void mtp_free(void *block)
{
    if (unlikely(!mtp_free_hit(block)) && block)
        mtp_free_after_miss(block);
}

/* `alignment` is a power of two. A size class keeps any alignment that divides its size. */
MTP_ALWAYS_INLINE void *mtp_malloc_aligned(size_t size, size_t alignment)
{
    if (likely(size <= MTP_MAX_SMALL && alignment <= MTP_MAX_SMALL)) {
        void *block = mtp_malloc_hit(align_up(size + !size, alignment));
        /* Unless the pool adds padding. */
        if (likely(block && (uintptr_t)block % alignment == 0))
            return block;
        mtp_free(block);
    }
    return mtp_malloc_slowly(size, alignment, NULL, __builtin_return_address(0));
}

#endif
