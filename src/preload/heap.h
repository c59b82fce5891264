/* The drop-in malloc's view of its pool: the core's fast paths, inlined, and libc's conventions
 * around the slow ones. */
#ifndef MTP_PRELOAD_HEAP_H
#define MTP_PRELOAD_HEAP_H

#include "pool/hit.h"

#define MTP_EXPORT __attribute__((visibility("default")))

/* Made on first use. NULL only while that fails, or is under way in the calling thread. */
mtpool *mtp_malloc_pool(void);

/* Both leave errno alone, except that a failure to allocate sets ENOMEM. */
void *mtp_malloc_slowly(size_t size, size_t alignment, struct mtp_range *fresh);
void mtp_free_slowly(void *block, const void *return_address);

/* Prints one line to standard error, without stdio's buffers. */
void mtp_malloc_complain(const char *text, const char *more);

/* At a fixed address, so that the fast paths read its tables without first finding the cache. That
 * slot holds no other pool's, so the key's mode is all there is to check. */
extern mtpool mtp_malloc_room __attribute__((visibility("hidden")));

MTP_ALWAYS_INLINE void *mtp_malloc_hit(size_t size)
{
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_MALLOC];
    uintptr_t key = mtp_cache_enter(cache);
    void *block = likely(key & MTP_KEY_UNTRACKED)
                      ? mtp_hit_alloc_untracked(&mtp_malloc_room, cache, size)
                      : NULL;
    mtp_cache_leave(cache);
    return block;
}

MTP_ALWAYS_INLINE void *mtp_malloc(size_t size)
{
    void *block = mtp_malloc_hit(size);
    return likely(block) ? block : mtp_malloc_slowly(size, 0, NULL);
}

MTP_ALWAYS_INLINE void mtp_free(void *block)
{
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_MALLOC];
    uintptr_t key = mtp_cache_enter(cache);
    bool hit =
        likely(key & MTP_KEY_UNTRACKED) && mtp_hit_free_untracked(&mtp_malloc_room, cache, block);
    mtp_cache_leave(cache);
    if (unlikely(!hit) && block)
        mtp_free_slowly(block, __builtin_return_address(0));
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
    return mtp_malloc_slowly(size, alignment, NULL);
}

#endif
