/* The fast paths of malloc() and free(), which every entry point of the drop-in malloc inlines, and
 * the slow paths that they fall back on. A "hit" is a call that the thread's cache can serve. */
#ifndef MTP_PRELOAD_HEAP_H
#define MTP_PRELOAD_HEAP_H

#include "pool/hit.h"
#include "preload/bad_free.h"
#include "preload/guard.h"
#include "preload/pool.h"

#include <errno.h>

#define MTP_EXPORT __attribute__((visibility("default")))

/* Under glibc, a program that wraps malloc() calls the real one as __libc_malloc(), so we export
 * those names too. We do not under musl, which gives the same names to its internal allocator: a
 * static link would replace some of that allocator's functions and keep the others. */
#ifndef __GLIBC__
#define MTP_LIBC_ALIAS(name) _Static_assert(true, "")
#elif __has_attribute(copy)
#define MTP_LIBC_ALIAS(name)                                                                       \
    MTP_EXPORT __typeof__(name) __libc_##name __attribute__((alias(#name), copy(name)))
#else
#define MTP_LIBC_ALIAS(name) MTP_EXPORT __typeof__(name) __libc_##name __attribute__((alias(#name)))
#endif

/* Allocates a block, or returns NULL and sets errno to ENOMEM. On success errno is unchanged.
 * `alignment` is a power of two, or 0 for the default. If `fresh` is not NULL, it may receive a
 * range of addresses that is known to be zero. A heap profile attributes the block to
 * `return_address` if it cannot unwind the stack. */
void *mtp_malloc_slowly(size_t size, size_t alignment, struct mtp_range *fresh,
                        const void *return_address);
/* The same as mtp_malloc_slowly() with the default alignment, in a form that is cheaper to call. */
void *mtp_malloc_after_miss(size_t size, const void *return_address);
/* Frees a block that mtp_free_hit() did not take. The block must not be NULL. Preserves errno. */
void mtp_free_after_miss(void *block);
/* Allocates for a caller that has a fallback. A failure returns NULL, and changes neither errno nor
 * the pool's statistics. */
void *mtp_malloc_speculatively(size_t size, bool wants_own_mapping, const void *return_address);

static inline void *mtp_fail_with_enomem(void)
{
    errno = ENOMEM;
    return NULL;
}

/* Returns the usable size of a block that is about to be resized. Aborts if the pointer is not a
 * live block. */
size_t mtp_size_of_live_block(void *block);

/* Zeroes the bytes of a block between the offsets `from` and `until`. Pages that are already zero
 * are not written, so they do not become resident. */
void mtp_malloc_zero(char *block, size_t from, size_t until);

/* Returns the size class of the slab that holds the pointer, if the slab's blocks use free marks
 * (see bad_free.h). Returns MTP_NO_CLASS for any other pointer, and always with check=on. */
MTP_ALWAYS_INLINE size_t mtp_marked_class(const void *pointer)
{
    mtpool *pool = &mtp_malloc_supply.pool;
    struct mtp_leaf *leaf;
    return mtp_malloc_pool_exists() && !pool->domain.slabs.tracked &&
                   mtp_map_first_leaf(&pool->store.map, (uintptr_t)pointer, &leaf)
               ? load_relaxed(&leaf->classes[mtp_page_index((uintptr_t)pointer)])
               : MTP_NO_CLASS;
}

/* ---- Hits for small blocks, with check=off ---- */

/* Returns a block from the thread's cache, or NULL if the slow path is needed. */
MTP_ALWAYS_INLINE void *mtp_malloc_hit(size_t size)
{
    if (unlikely(!mtp_is_small_and_unguarded(&mtp_malloc_supply.pool, size)))
        return NULL;
    size_t size_class = mtp_hit_class_for(&mtp_malloc_supply.pool.classes, size);
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_MALLOC];
    void *block =
        likely(mtp_cache_enter(cache) & MTP_KEY_UNTRACKED) ? mtp_hit_pop(cache, size_class) : NULL;
    mtp_cache_leave(cache);
    if (likely(block))
        *mtp_mark_address(block, size_class) = 0;
    return block;
}

/* Looks up a pointer's size class in the flat table, an array with one entry per page (see
 * chunk/map.h). Returns false if the table does not cover the pointer. The table is empty until the
 * pool exists, and stays empty with check=on. */
MTP_ALWAYS_INLINE bool mtp_class_in_flat_table(const void *block, size_t *size_class)
{
    struct mtp_map *map = &mtp_malloc_supply.pool.store.map;
    size_t index;
    if (unlikely(!mtp_map_flat_table_has(map, (uintptr_t)block, &index)))
        return false;
    *size_class = load_relaxed(&map->flat_table[index]);
    return true;
}

/* Puts a block in the thread's cache. Returns false if the slow path is needed, which includes a
 * block that already has a free mark. */
MTP_ALWAYS_INLINE bool mtp_free_hit(void *block)
{
    size_t size_class;
    if (unlikely(!mtp_class_in_flat_table(block, &size_class)))
        return false;
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_MALLOC];
    bool hit = false;
    if (likely(mtp_cache_enter(cache) & MTP_KEY_UNTRACKED)) {
        /* A pointer that is not in a slab has the class MTP_NO_CLASS, and must not be dereferenced.
         * It needs no test of its own: that class's bin is always full, so the test for a full bin
         * fails before the mark is read. */
        union mtp_word *top = load_stable(&cache->tops[size_class]);
        volatile mtp_mark *slot = mtp_mark_address(block, size_class);
        mtp_mark mark = mtp_mark_for(block);
        hit = likely(top != cache->limits[size_class]) && likely(*slot != mark);
        if (hit) {
            *slot = mark;
            top->block = block;
            store_relaxed(&cache->tops[size_class], top + MTP_UNTRACKED_WORDS);
        }
    }
    mtp_cache_leave(cache);
    return hit;
}

/* ---- A fast path together with its fallback ---- */

MTP_ALWAYS_INLINE void *mtp_malloc(size_t size)
{
    void *block = mtp_malloc_hit(size);
    if (unlikely(!block))
        return mtp_malloc_after_miss(size, __builtin_return_address(0));
    __asm__("" : "+r"(block)); /* makes gcc load the block directly into the return register */
    return block;
}

MTP_ALWAYS_INLINE void mtp_free(void *block)
{
    if (unlikely(!mtp_free_hit(block)) && block)
        mtp_free_after_miss(block);
}

/* `alignment` must be a power of two. The blocks of a size class are aligned to every power of two
 * that divides their size, so rounding the size up is usually enough. */
MTP_ALWAYS_INLINE void *mtp_malloc_aligned(size_t size, size_t alignment)
{
    if (likely(size <= MTP_MAX_SMALL && alignment <= MTP_MAX_SMALL)) {
        void *block = mtp_malloc_hit(align_up(size + !size, alignment));
        /* The block can be misaligned if the option `padding` has changed its size class. */
        if (likely(block && (uintptr_t)block % alignment == 0))
            return block;
        mtp_free(block);
    }
    return mtp_malloc_slowly(size, alignment, NULL, __builtin_return_address(0));
}

#endif
