/* The calls that measure and resize a block. */
#include "api/private.h"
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

/* 0 for a pointer that is no live block. */
static MTP_NOINLINE size_t usable_size_slowly(void *block)
{
    if (unlikely(mtp_early_size(block)))
        return mtp_early_size(block);
    if (mtp_is_guarded(&mtp_malloc_room.pool, block))
        return mtpool_private_guard_size(block);
    mtpool *pool = mtp_malloc_pool();
    size_t index;
    struct mtp_span *span = pool ? mtp_hit_span(pool, block, &index) : NULL;
    mtp_state *states = span ? load_relaxed(&span->states) : NULL;
    return span && (!states || mtp_state_is_tag(load_relaxed(&states[index])))
               ? load_relaxed(&span->block_size)
               : mtpool_usable_size(pool, block);
}

/* 0 if it takes a closer look. */
MTP_ALWAYS_INLINE size_t small_size(const void *block)
{
    size_t size_class;
    return likely(mtp_class_in_flat_table(block, &size_class))
               ? mtp_malloc_room.pool.store.map.block_sizes[size_class]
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
        if (mtp_is_guarded(&mtp_malloc_room.pool, block))
            mtpool_private_guard_free(block); /* for its report */
        mtp_malloc_complain("realloc: ", mtpool_last_error());
        abort();
    }
    size_t size_class = mtp_marked_class(block);
    if (size_class)
        mtp_check_not_freed(block, size_class);
    return size;
}

/* ---- Moving ---- */

MTP_ALWAYS_INLINE void *move(void *block, void *moved, size_t kept)
{
    if (likely(moved)) {
        memcpy(moved, block, kept);
        mtp_free(block);
    }
    return moved;
}

static void *move_large(void *block, void *moved, size_t kept)
{
    if (!moved || kept < MTP_SMALLEST_REMAP || !mtp_malloc_room.pool.is_virtual)
        return move(block, moved, kept);
    mtpool_private_move(&mtp_malloc_room.pool, moved, block, kept);
    mtp_free(block);
    return moved;
}

/* A block that grows by small steps gets room ahead, so that its moves add up to a multiple of its
 * size. Pages that it never touches cost nothing. */
static size_t room_ahead(size_t size)
{
    return size / (size < MTP_SMALLEST_REMAP ? 4 : 8);
}

/* A huge block is copied once, to a mapping of its own. From then on the kernel moves its pages. */
static void *try_to_relocate(void *block, size_t old_size, size_t size, const void *caller)
{
    mtpool *pool = &mtp_malloc_room.pool;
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

/* Near a limit the room ahead is halved until it fits. Going straight to the exact size would move
 * the block at every step from then on. Only the last attempt reports a failure. */
static void *enlarge(void *block, size_t old_size, size_t size)
{
    mtpool *pool = &mtp_malloc_room.pool;
    const void *caller = __builtin_return_address(0);
    for (size_t ahead = room_ahead(old_size), roomy = 0; roomy != size; ahead /= 2) {
        roomy = max_size(size, old_size + ahead);
        if (mtpool_private_try_resize(pool, block, roomy) ||
            (roomy > size && mtpool_private_try_resize(pool, block, size)))
            return block;
        void *moved = try_to_relocate(block, old_size, roomy, caller);
        if (moved)
            return moved;
    }
    return move_large(block, mtp_malloc_slowly(size, 0, NULL, caller), old_size);
}

/* Shrinking cannot fail: at worst the block keeps its room. */
static void *shrink_by_moving(void *block, size_t size)
{
    void *moved = mtp_malloc_hit(size);
    if (!moved)
        moved = mtp_malloc_speculatively(size, false, __builtin_return_address(0));
    return moved ? move(block, moved, size) : block;
}

/* A process may have only so many mappings, so a block that is no longer huge gives its own up. */
static void *shrink(void *block, size_t size)
{
    mtpool *pool = &mtp_malloc_room.pool;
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
    else if (old_size - size > room_ahead(size))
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
    /* A guarded block moves if it can, which exposes stale pointers to it. */
    if (mtp_is_guarded(&mtp_malloc_room.pool, block))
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
    size_t old_size = mtp_malloc_room.pool.store.map.block_sizes[size_class];
    if (size > old_size)
        return enlarge_small(block, old_size, size);
    return likely(size > old_size / 2) ? block : realloc_slowly(block, size);
}

MTP_EXPORT void *reallocarray(void *block, size_t count, size_t size)
{
    return __builtin_mul_overflow(count, size, &size) ? mtp_refuse_overflow()
                                                      : realloc(block, size);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

MTP_LIBC_ALIAS(realloc);
MTP_LIBC_ALIAS(reallocarray);
