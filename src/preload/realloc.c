/* realloc(), reallocarray() and malloc_usable_size(). */
#include "api/private.h"
#include "base/assert.h"
#include "base/tuning.h"
#include "preload/early.h"
#include "preload/heap.h"
#include "profile/guard.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names */

/* ---- Sizes ---- */

/* Returns 0 if the pointer is not a live block. */
static MTP_NOINLINE size_t usable_size_slowly(void *block)
{
    if (unlikely(mtp_early_size(block)))
        return mtp_early_size(block);
    if (mtp_is_guarded(&mtp_malloc_supply.pool, block))
        return mtpool_private_guard_size(block);
    mtpool *pool = mtp_malloc_pool();
    size_t index;
    struct mtp_span *span = pool ? mtp_hit_span(pool, block, &index) : NULL;
    mtp_state *states = span ? load_relaxed(&span->states) : NULL;
    return span && (!states || mtp_state_is_tag(load_relaxed(&states[index])))
               ? load_relaxed(&span->block_size)
               : mtpool_usable_size(pool, block);
}

/* Returns the size of a small block, or 0 if the flat table does not give it. */
MTP_ALWAYS_INLINE size_t small_size(const void *block)
{
    size_t size_class;
    return likely(mtp_class_in_flat_table(block, &size_class))
               ? mtp_malloc_supply.pool.store.map.block_sizes[size_class]
               : 0;
}

MTP_EXPORT size_t malloc_usable_size(void *block)
{
    size_t size = block ? small_size(block) : 0;
    return likely(size) || !block ? size : usable_size_slowly(block);
}

size_t mtp_size_of_live_block(void *block)
{
    size_t size = malloc_usable_size(block);
    if (unlikely(!size)) {
        if (mtp_is_guarded(&mtp_malloc_supply.pool, block))
            mtpool_private_guard_free(block); /* which reports the error and aborts */
        mtp_malloc_print_error("realloc: ", mtpool_last_error());
        abort();
    }
    size_t size_class = mtp_marked_class(block);
    if (size_class)
        mtp_check_not_freed(block, size_class);
    return size;
}

/* ---- Moving ---- */

/* Copies `kept` bytes to the new block `moved` and frees the old block, unless `moved` is NULL. */
MTP_ALWAYS_INLINE void *move(void *block, void *moved, size_t kept)
{
    if (likely(moved)) {
        memcpy(moved, block, kept);
        mtp_free(block);
    }
    return moved;
}

/* The same as move(), but a huge block (MTP_SMALLEST_REMAP bytes or more) is copied without making
 * its unused pages resident. */
static void *move_large(void *block, void *moved, size_t kept)
{
    if (!moved || kept < MTP_SMALLEST_REMAP || !mtp_malloc_supply.pool.is_virtual)
        return move(block, moved, kept);
    mtpool_private_move(&mtp_malloc_supply.pool, moved, block, kept);
    mtp_free(block);
    return moved;
}

/* A block that grows in small steps would take quadratic time if it were copied at every step. So
 * it is given the extra bytes that this function returns, which makes its growth geometric. Extra
 * pages that are never touched use no memory. */
static size_t headroom(size_t size)
{
    return size / (size < MTP_SMALLEST_REMAP ? 4 : 8);
}

/* Moves a block to a larger one, or returns NULL without reporting a failure. A huge block is
 * copied once, to a mapping of its own. After that mremap() can resize it without copying. */
static void *try_to_relocate(void *block, size_t old_size, size_t size, const void *caller)
{
    mtpool *pool = &mtp_malloc_supply.pool;
    void *moved = NULL;
    if (old_size >= MTP_SMALLEST_REMAP && pool->is_virtual && !mtp_option(pool, MTP_RESERVE) &&
        !load_relaxed(&pool->keeps_pages)) {
        if (mtpool_private_has_own_mapping(pool, block) &&
            (moved = mtpool_private_remap(pool, block, size)))
            return moved;
        moved = mtp_malloc_speculatively(size, true, caller);
    } else {
        moved = mtp_malloc_speculatively(size, false, caller);
    }
    return move_large(block, moved, old_size);
}

/* Grows a large block, in place if possible. Near a memory limit the headroom may not fit, but
 * without any headroom the block would move at every later step. So the headroom is halved until it
 * fits. Only the last attempt, which has no headroom, reports a failure. */
static void *enlarge(void *block, size_t old_size, size_t size)
{
    mtpool *pool = &mtp_malloc_supply.pool;
    const void *caller = __builtin_return_address(0);
    MTP_ASSERT(size > old_size);
    for (size_t extra = headroom(old_size), padded = 0; padded != size; extra /= 2) {
        padded = max_size(size, old_size + extra);
        if (mtpool_private_try_resize(pool, block, padded) ||
            (padded > size && mtpool_private_try_resize(pool, block, size)))
            return block;
        void *moved = try_to_relocate(block, old_size, padded, caller);
        if (moved)
            return moved;
    }
    return move_large(block, mtp_malloc_slowly(size, 0, NULL, caller), old_size);
}

/* Shrinking never fails. If no smaller block is available, the old block is kept. */
static void *shrink_by_moving(void *block, size_t size)
{
    void *moved = mtp_malloc_hit(size);
    if (!moved)
        moved = mtp_malloc_speculatively(size, false, __builtin_return_address(0));
    return moved ? move(block, moved, size) : block;
}

/* Shrinks a large block. The kernel limits how many mappings a process may have, so a block that
 * falls below MTP_SMALLEST_REMAP is moved out of its own mapping. */
static void *shrink(void *block, size_t size)
{
    mtpool *pool = &mtp_malloc_supply.pool;
    if (!mtpool_private_has_own_mapping(pool, block)) {
        mtpool_private_try_resize(pool, block, size);
        return block;
    }
    if (size < MTP_SMALLEST_REMAP)
        return shrink_by_moving(block, size);
    void *moved = mtpool_private_remap(pool, block, size);
    return moved ? moved : block;
}

static MTP_NOINLINE void *realloc_large(void *block, size_t old_size, size_t size)
{
    if (unlikely(mtp_early_size(block)))
        return move(block, mtp_malloc(size), min_size(size, old_size));
    int saved_errno = errno;
    if (size > old_size)
        block = enlarge(block, old_size, size);
    else if (old_size - size > headroom(size))
        block = shrink(block, size);
    errno = block ? saved_errno : ENOMEM;
    return block;
}

static MTP_NOINLINE void *enlarge_small(void *block, size_t old_size, size_t size)
{
    return move(block, mtp_malloc(size), old_size);
}

static MTP_NOINLINE void *realloc_slowly(void *block, size_t size)
{
    /* Programs rely on what their own libc does with a size of 0. glibc frees the block and returns
     * NULL, while musl returns a block, so that NULL always means failure. */
    if (unlikely(!size)) {
#ifdef __GLIBC__
        mtp_free(block);
        return NULL;
#else
        size = 1;
#endif
    }
    size_t old_size = mtp_size_of_live_block(block);
    /* A guarded block is moved whenever possible, so that stale pointers to it are caught. */
    if (mtp_is_guarded(&mtp_malloc_supply.pool, block))
        return size > old_size ? enlarge_small(block, old_size, size)
                               : shrink_by_moving(block, size);
    if (size <= old_size && size >= old_size / 2 && likely(old_size <= MTP_LARGEST_KEPT_WHOLE))
        return block;
    if (unlikely(min_size(size, old_size) > MTP_MAX_SMALL))
        return realloc_large(block, old_size, size);
    if (size > old_size)
        return enlarge_small(block, old_size, size);
    return old_size > MTP_QUANTUM ? shrink_by_moving(block, size) : block;
}

MTP_EXPORT void *realloc(void *block, size_t size)
{
    if (!block)
        return mtp_malloc(size);
    size_t size_class;
    if (unlikely(!mtp_class_in_flat_table(block, &size_class) || !size_class ||
                 mtp_is_marked(block, size_class)))
        return realloc_slowly(block, size);
    size_t old_size = mtp_malloc_supply.pool.store.map.block_sizes[size_class];
    if (size > old_size)
        return enlarge_small(block, old_size, size);
    return likely(size > old_size / 2) ? block : realloc_slowly(block, size);
}

MTP_EXPORT void *reallocarray(void *block, size_t count, size_t size)
{
    return __builtin_mul_overflow(count, size, &size) ? mtp_fail_with_enomem()
                                                      : realloc(block, size);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

MTP_LIBC_ALIAS(realloc);
MTP_LIBC_ALIAS(reallocarray);
