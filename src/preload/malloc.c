/* The C library's allocation functions, except for realloc(). Edge cases behave as in glibc. */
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

/* The size is ignored. Deriving the size class from it would save a lookup, but would give the
 * wrong class for a block that realloc() has resized in place. */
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

static MTP_NOINLINE void *calloc_slowly(size_t size, const void *return_address)
{
    struct mtp_range fresh = {0, 0};
    char *block = mtp_malloc_slowly(size, 0, &fresh, return_address);
    if (!block)
        return NULL;
    if (size <= MTP_SMALLEST_PAGE)
        return memset(block, 0, size);
    /* Memory that has just come from the kernel is already zero, so only the rest is cleared. */
    size_t zero_from = min_size(subtract_or_zero(fresh.start, (uintptr_t)block), size);
    size_t zero_until = min_size(subtract_or_zero(fresh.end, (uintptr_t)block), size);
    mtp_malloc_zero(block, 0, zero_from);
    mtp_malloc_zero(block, zero_until, size);
    return block;
}

MTP_EXPORT void *calloc(size_t count, size_t size)
{
    if (unlikely(__builtin_mul_overflow(count, size, &size)))
        return mtp_fail_with_enomem();
    void *block = likely(size <= MTP_SMALLEST_PAGE) ? mtp_malloc_hit(size) : NULL;
    return likely(block) ? memset(block, 0, size)
                         : calloc_slowly(size, __builtin_return_address(0));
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
    return size > SIZE_MAX - page ? mtp_fail_with_enomem() : valloc(align_up(size + !size, page));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* A static link includes only the object files that are referred to. If it left out realloc.c, it
 * could later take realloc() from libc, and the rest of libc's malloc with it. This reference makes
 * the linker include our realloc() whenever it includes our malloc(). */
__attribute__((used)) static size_t (*const needs_realloc)(void *) = mtp_size_of_live_block;

#ifdef __GLIBC__
/* Programs that were linked with a glibc before 2.26 may call free() by this name. */
MTP_EXPORT void cfree(void *block);

void cfree(void *block)
{
    mtp_free(block);
}
#endif

MTP_LIBC_ALIAS(malloc);
MTP_LIBC_ALIAS(free);
MTP_LIBC_ALIAS(calloc);
MTP_LIBC_ALIAS(memalign);
MTP_LIBC_ALIAS(valloc);
MTP_LIBC_ALIAS(pvalloc);
