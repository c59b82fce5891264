/* The drop-in malloc's view of its pool: the core's fast paths, inlined, and libc's conventions
 * around the slow ones. */
#ifndef MTP_PRELOAD_HEAP_H
#define MTP_PRELOAD_HEAP_H

#include "pool/hit.h"
#include "supply/state.h"

#define MTP_EXPORT __attribute__((visibility("default")))

/* Made on first use. NULL only while that fails, or is under way in the calling thread. */
mtpool *mtp_malloc_pool(void);

/* These leave errno alone, except that a failure to allocate sets ENOMEM. */
void *mtp_malloc_slowly(size_t size, size_t alignment, struct mtp_range *fresh);
/* The first, for malloc() itself. */
void *mtp_malloc_after_miss(size_t size, const void *return_address);
void mtp_free_slowly(void *block, const void *return_address);

/* Part of a block, leaving alone the pages that are zero already. */
void mtp_malloc_zero(char *block, size_t from, size_t until);

/* Prints one line to standard error, without stdio's buffers. */
void mtp_malloc_complain(const char *text, const char *more);

/* At a fixed address, so that the fast paths read its tables without first finding the cache. */
extern struct mtp_supply mtp_malloc_room __attribute__((visibility("hidden")));

/* With check=on the caches are tracked, and the inlined paths leave those to the slow ones. */
MTP_ALWAYS_INLINE void *mtp_malloc_hit(size_t size, enum mtp_hit_modes modes)
{
    return mtp_hit_alloc(mtp_plain_lane(&mtp_malloc_room.pool), MTP_SLOT_MALLOC, modes, size);
}

MTP_ALWAYS_INLINE bool mtp_free_hit(void *block, enum mtp_hit_modes modes)
{
    return mtp_hit_free(mtp_plain_lane(&mtp_malloc_room.pool), MTP_SLOT_MALLOC, modes, MTP_OWN_TAG,
                        block);
}

MTP_ALWAYS_INLINE void *mtp_malloc(size_t size)
{
    void *block = mtp_malloc_hit(size, MTP_HIT_UNTRACKED);
    return likely(block) ? block : mtp_malloc_after_miss(size, __builtin_return_address(0));
}

MTP_ALWAYS_INLINE void mtp_free(void *block)
{
    if (unlikely(!mtp_free_hit(block, MTP_HIT_UNTRACKED)) && block)
        mtp_free_slowly(block, __builtin_return_address(0));
}

/* `alignment` is a power of two. A size class keeps any alignment that divides its size. */
MTP_ALWAYS_INLINE void *mtp_malloc_aligned(size_t size, size_t alignment)
{
    if (likely(size <= MTP_MAX_SMALL && alignment <= MTP_MAX_SMALL)) {
        void *block = mtp_malloc_hit(align_up(size + !size, alignment), MTP_HIT_UNTRACKED);
        /* Unless the pool adds padding. */
        if (likely(block && (uintptr_t)block % alignment == 0))
            return block;
        mtp_free(block);
    }
    return mtp_malloc_slowly(size, alignment, NULL);
}

#endif
