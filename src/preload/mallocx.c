/* jemalloc's functions for allocating, resizing and freeing blocks. The flags that choose a thread
 * cache or an arena are ignored. */
#include "api/private.h"
#include "pool/classes.h"
#include "preload/early.h"
#include "preload/jemalloc.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum {
    LOG_ALIGNMENT_MASK = 0x3f,
    ZERO = 0x40
};

static size_t alignment_in(int flags)
{
    return (size_t)1 << (flags & LOG_ALIGNMENT_MASK);
}

/* Returns the usable size that mallocx() would give. malloc() gives at least as much. */
size_t nallocx(size_t size, int flags)
{
    mtpool *pool = mtp_malloc_pool();
    size_t alignment = alignment_in(flags);
    if (!pool)
        return size;
    mtp_guard_keep_promised_sizes();
    if (size > mtp_option(pool, MTP_MAX_ALLOC) || alignment > MTP_LARGEST_UNIT)
        return 0;
    return mtp_is_tiny(pool, max_size(size, alignment)) ? MTP_TINY
                                                        : mtp_promised_size(pool, size, alignment);
}

static void zero_from(void *block, size_t from)
{
    mtp_malloc_zero(block, from, malloc_usable_size(block));
}

MTP_ALWAYS_INLINE void *allocate(size_t size, size_t alignment)
{
    /* A large block from the thread's cache can be bigger than nallocx() says, so the cache must be
     * bypassed. It serves only requests with at most the pool's alignment, so we ask for twice that
     * alignment. */
    if (unlikely(size > MTP_MAX_SMALL))
        return mtp_malloc_slowly(
            size, max_size(alignment, 2 * max_size(mtp_malloc_supply.pool.alignment, MTP_QUANTUM)),
            NULL, __builtin_return_address(0));
    if (alignment <= MTP_QUANTUM)
        return mtp_malloc(max_size(size, alignment));
    /* With the option `padding`, the fast path would align the size and then pad it, while
     * nallocx() pads first. The slow path agrees with nallocx(). */
    return mtp_option(&mtp_malloc_supply.pool, MTP_PADDING)
               ? mtp_malloc_slowly(size, alignment, NULL, __builtin_return_address(0))
               : mtp_malloc_aligned(size, alignment);
}

void *mallocx(size_t size, int flags)
{
    void *block = allocate(size, alignment_in(flags));
    if (flags & ZERO && block)
        zero_from(block, 0);
    return block;
}

static void *reallocate(void *block, size_t old_size, size_t size, int flags)
{
    size_t alignment = alignment_in(flags);
    if ((uintptr_t)block % alignment == 0) {
        size_t promised = nallocx(size, flags);
        if (old_size == promised)
            return block;
        /* A large block is left to realloc(), which adds headroom and can move a huge block without
         * copying it. */
        if (size > MTP_MAX_SMALL && promised && alignment <= MTP_QUANTUM)
            return realloc(block, promised > old_size ? max_size(size, old_size + 1) : size);
        if (size > MTP_MAX_SMALL && promised &&
            !mtpool_private_has_own_mapping(&mtp_malloc_supply.pool, block) &&
            xallocx(block, size, 0, 0) >= promised)
            return block;
    }
    void *moved = allocate(size, alignment);
    if (moved) {
        memcpy(moved, block, min_size(old_size, malloc_usable_size(moved)));
        mtp_free(block);
    }
    return moved;
}

void *rallocx(void *block, size_t size, int flags)
{
    size_t old_size = mtp_size_of_live_block(block);
    void *moved = reallocate(block, old_size, size, flags);
    if (flags & ZERO && moved)
        zero_from(moved, old_size);
    return moved;
}

size_t xallocx(void *block, size_t size, size_t extra, int flags)
{
    mtpool *pool = &mtp_malloc_supply.pool;
    size_t old_size = malloc_usable_size(block);
    size_t most = size + min_size(extra, SIZE_MAX - size);
    if (old_size <= MTP_MAX_SMALL || mtp_early_size(block))
        return old_size;
    int saved_errno = errno;
    if (!mtpool_private_try_resize(pool, block, most) && size > old_size && size < most)
        mtpool_private_try_resize(pool, block, size);
    errno = saved_errno;
    if (flags & ZERO)
        zero_from(block, old_size);
    return malloc_usable_size(block);
}

size_t sallocx(const void *block, int flags)
{
    (void)flags;
    return malloc_usable_size((void *)block);
}

void dallocx(void *block, int flags)
{
    (void)flags;
    mtp_free(block);
}

void sdallocx(void *block, size_t size, int flags)
{
    (void)size, (void)flags;
    mtp_free(block);
}
