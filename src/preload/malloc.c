/* The C library's allocation calls, with glibc's behaviour at the edges. */
#include "api/private.h"
#include "base/tuning.h"
#include "preload/early.h"
#include "preload/heap.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names */

MTP_EXPORT void *malloc(size_t size)
{
    return mtp_malloc(size);
}

MTP_EXPORT void free(void *block)
{
    mtp_free(block);
}

/* The size would save one lookup, but a block that realloc kept in place has another class. */
MTP_EXPORT void free_sized(void *block, size_t size)
{
    (void)size;
    mtp_free(block);
}

MTP_EXPORT void free_aligned_sized(void *block, size_t alignment, size_t size)
{
    (void)alignment;
    (void)size;
    mtp_free(block);
}

/* ---- Zeroed blocks ---- */

static void *refuse_overflow(void)
{
    errno = ENOMEM;
    return NULL;
}

static MTP_NOINLINE void *calloc_slowly(size_t size, const void *return_address)
{
    struct mtp_range fresh = {0, 0};
    char *block = mtp_malloc_slowly(size, 0, &fresh, return_address);
    if (!block)
        return NULL;
    if (size <= MTP_SMALLEST_PAGE)
        return memset(block, 0, size);
    size_t zero_from = min_size(subtract_or_zero(fresh.start, (uintptr_t)block), size);
    size_t zero_until = min_size(subtract_or_zero(fresh.end, (uintptr_t)block), size);
    mtp_malloc_zero(block, 0, zero_from);
    mtp_malloc_zero(block, zero_until, size);
    return block;
}

MTP_EXPORT void *calloc(size_t count, size_t size)
{
    if (unlikely(__builtin_mul_overflow(count, size, &size)))
        return refuse_overflow();
    void *block = likely(size <= MTP_SMALLEST_PAGE) ? mtp_malloc_hit(size) : NULL;
    return likely(block) ? memset(block, 0, size)
                         : calloc_slowly(size, __builtin_return_address(0));
}

/* ---- Resizing ---- */

static MTP_NOINLINE size_t usable_size_slowly(void *block)
{
    if (unlikely(mtp_early_size(block)))
        return mtp_early_size(block);
    mtpool *pool = mtp_malloc_pool();
    size_t index;
    struct mtp_span *span =
        pool && !pool->domain.slabs.tracked ? mtp_hit_span(pool, block, &index) : NULL;
    return span ? load_relaxed(&span->block_size) : mtpool_usable_size(pool, block);
}

/* 0 if it takes a closer look. */
MTP_ALWAYS_INLINE size_t small_size(const void *block)
{
    size_t size_class;
    return likely(mtp_class_in_window(block, &size_class))
               ? mtp_malloc_room.pool.store.map.block_sizes[size_class]
               : 0;
}

MTP_ALWAYS_INLINE size_t usable_size(void *block)
{
    size_t size = small_size(block);
    return likely(size) ? size : usable_size_slowly(block);
}

MTP_EXPORT size_t malloc_usable_size(void *block)
{
    return block ? usable_size(block) : 0;
}

MTP_ALWAYS_INLINE void *move(void *block, void *moved, size_t kept)
{
    if (likely(moved)) {
        memcpy(moved, block, kept);
        mtp_free(block);
    }
    return moved;
}

/* A block that grows by small steps gets room ahead, so that its moves add up to a multiple of its
 * size. Pages that it never touches cost nothing. */
static size_t room_ahead(size_t size)
{
    return size / (size < MTP_SMALLEST_REMAP ? 4 : 8);
}

static void *move_large(void *block, void *moved, size_t kept)
{
    if (!moved || kept < MTP_SMALLEST_REMAP || !mtp_malloc_room.pool.is_virtual)
        return move(block, moved, kept);
    mtpool_private_move(&mtp_malloc_room.pool, moved, block, kept);
    mtp_free(block);
    return moved;
}

/* Near a limit the room ahead is halved until it fits. Going straight to the exact size would move
 * the block at every step from then on. */
static void *enlarge(void *block, size_t old_size, size_t size)
{
    mtpool *pool = &mtp_malloc_room.pool;
    for (size_t ahead = room_ahead(old_size);; ahead /= 2) {
        size_t roomy = max_size(size, old_size + ahead);
        if (mtpool_private_try_resize(pool, block, roomy) ||
            (roomy > size && mtpool_private_try_resize(pool, block, size)))
            return block;
        void *moved = mtp_malloc_slowly(roomy, 0, NULL, __builtin_return_address(0));
        if (moved || roomy == size)
            return move_large(block, moved, old_size);
    }
}

static MTP_NOINLINE void *realloc_large(void *block, size_t old_size, size_t size)
{
    if (unlikely(mtp_early_size(block)))
        return move(block, mtp_malloc(size), min_size(size, old_size));
    int saved_errno = errno;
    if (size > old_size)
        block = enlarge(block, old_size, size);
    else if (old_size - size > room_ahead(size))
        mtpool_private_try_resize(&mtp_malloc_room.pool, block, size);
    errno = block ? saved_errno : ENOMEM;
    return block;
}

static MTP_NOINLINE void *enlarge_small(void *block, size_t old_size, size_t size)
{
    return move(block, mtp_malloc(size), old_size);
}

static MTP_NOINLINE void *realloc_slowly(void *block, size_t size)
{
    if (unlikely(!size)) {
        mtp_free(block);
        return NULL;
    }
    size_t old_size = usable_size(block);
    if (unlikely(!old_size)) {
        mtp_malloc_complain("realloc: ", mtpool_last_error());
        abort();
    }
    if (size <= old_size && size >= old_size / 2 &&
        likely(old_size <= MTP_LARGEST_CACHED_BY_MALLOC))
        return block;
    if (unlikely(min_size(size, old_size) > MTP_MAX_SMALL))
        return realloc_large(block, old_size, size);
    if (size > old_size)
        return enlarge_small(block, old_size, size);
    /* Shrinking cannot fail. */
    void *moved = old_size > MTP_QUANTUM ? move(block, mtp_malloc(size), size) : NULL;
    return moved ? moved : block;
}

MTP_EXPORT void *realloc(void *block, size_t size)
{
    if (!block)
        return mtp_malloc(size);
    size_t old_size = small_size(block);
    if (size > old_size)
        return likely(old_size) ? enlarge_small(block, old_size, size)
                                : realloc_slowly(block, size);
    return likely(size > old_size / 2) ? block : realloc_slowly(block, size);
}

MTP_EXPORT void *reallocarray(void *block, size_t count, size_t size)
{
    return __builtin_mul_overflow(count, size, &size) ? refuse_overflow() : realloc(block, size);
}

/* ---- Aligned blocks ---- */

MTP_EXPORT void *memalign(size_t alignment, size_t size)
{
    if (unlikely(alignment > SIZE_MAX / 2 + 1)) {
        errno = EINVAL;
        return NULL;
    }
    if (alignment <= MTP_QUANTUM)
        return mtp_malloc(max_size(size, alignment));
    return mtp_malloc_aligned(size, (size_t)2 << highest_bit(alignment - 1));
}

MTP_EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
    if (unlikely(!is_power_of_two(alignment))) {
        errno = EINVAL;
        return NULL;
    }
    return mtp_malloc_aligned(size, alignment);
}

MTP_EXPORT int posix_memalign(void **result, size_t alignment, size_t size)
{
    if (unlikely(!is_power_of_two(alignment) || alignment < sizeof(void *)))
        return EINVAL;
    void *block = mtp_malloc_aligned(size, alignment);
    if (unlikely(!block))
        return ENOMEM;
    *result = block;
    return 0;
}

MTP_EXPORT void *valloc(size_t size)
{
    return mtp_malloc_aligned(size, (size_t)getpagesize());
}

MTP_EXPORT void *pvalloc(size_t size)
{
    size_t page = (size_t)getpagesize();
    return size > SIZE_MAX - page ? refuse_overflow() : valloc(align_up(size + !size, page));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* Programs that wrap malloc reach the real one by these names. */
#if __has_attribute(copy)
#define ALIAS(name)                                                                                \
    MTP_EXPORT __typeof__(name) __libc_##name __attribute__((alias(#name), copy(name)))
#else
#define ALIAS(name) MTP_EXPORT __typeof__(name) __libc_##name __attribute__((alias(#name)))
#endif

ALIAS(malloc);
ALIAS(free);
ALIAS(calloc);
ALIAS(realloc);
ALIAS(reallocarray);
ALIAS(memalign);
ALIAS(valloc);
ALIAS(pvalloc);
