/* The slow paths of malloc() and free(). They add libc's conventions to the pool's calls: errno is
 * preserved on success, and calls are served even while the pool is being created. */
#include "preload/heap.h"

#include "api/private.h"
#include "base/assert.h"
#include "base/tuning.h"
#include "preload/early.h"
#include "profile/guard.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* True while this thread is in the allocation that creates the pool. */
static MTP_THREAD_LOCAL bool is_starting;

/* Clears the mark that free() left on a block (see bad_free.h), and returns the block. */
MTP_ALWAYS_INLINE void *without_free_mark(void *block, size_t size)
{
    size_t size_class = block && size <= MTP_MAX_SMALL ? mtp_marked_class(block) : MTP_NO_CLASS;
    if (size_class)
        *mtp_mark_address(block, size_class) = 0;
    return block;
}

/* With alignment=8, blocks of the smallest size class are aligned to only 8 bytes. A request that
 * needs more alignment is therefore raised to at least MTP_QUANTUM bytes. */
static inline void *allocate(mtpool *pool, size_t size, size_t alignment, struct mtp_range *fresh)
{
    MTP_ASSERT(!alignment || is_power_of_two(alignment));
    if (alignment > MTP_LARGEST_UNIT)
        return NULL;
    return mtpool_private_alloc(pool, max_size(size, min_size(alignment, MTP_QUANTUM)), alignment,
                                fresh);
}

/* Serves the first allocation, which creates the pool and maps its first memory. Any malloc() that
 * is called during either step is served from a static buffer. */
static MTP_NOINLINE void *allocate_while_starting(size_t size, size_t alignment,
                                                  struct mtp_range *fresh)
{
    if (is_starting)
        return mtp_early_alloc(size, alignment);
    is_starting = true;
    mtpool *pool = mtp_malloc_pool();
    void *block = pool ? allocate(pool, size, alignment, fresh) : mtp_early_alloc(size, alignment);
    is_starting = false;
    return block;
}

/* The general path. It serves a guarded block if one is due, and otherwise asks the pool. */
static MTP_NOINLINE void *allocate_for(const void *caller, size_t size, size_t alignment,
                                       struct mtp_range *fresh)
{
    int saved_errno = errno;
    mtpool *pool = load_acquire(&mtp_malloc_published_pool);
    mtpool_private_sampler.caller = caller;
    void *block = unlikely(mtp_guard_is_due(size))
                      ? mtp_guard_try_alloc(&mtp_malloc_supply.pool, size, alignment, caller)
                      : NULL;
    if (likely(!block))
        block = likely(pool && !is_starting) ? allocate(pool, size, alignment, fresh)
                                             : allocate_while_starting(size, alignment, fresh);
    mtpool_private_sampler.caller = NULL;
    errno = likely(block) ? saved_errno : ENOMEM;
    return without_free_mark(block, size);
}

void *mtp_malloc_speculatively(size_t size, bool wants_own_mapping, const void *return_address)
{
    if (!mtp_malloc_pool_exists() || is_starting)
        return NULL;
    int saved_errno = errno;
    mtpool_private_sampler.caller = return_address;
    void *block = mtpool_private_try_alloc(&mtp_malloc_supply.pool, size, wants_own_mapping);
    mtpool_private_sampler.caller = NULL;
    errno = saved_errno;
    return without_free_mark(block, size);
}

/* Tries the thread's cache in the cases that mtp_malloc_hit() does not handle: large blocks, pools
 * with check=on, and pools that are sampling. It is separate from allocate_for() so that these hits
 * do not pay for the registers that allocate_for() must save. */
MTP_ALWAYS_INLINE void *try_other_fast_paths(size_t size)
{
    mtpool *pool = &mtp_malloc_supply.pool;
    uint64_t rate = 0;
    if (unlikely(load_to_test(&pool->counts_allocations))) {
        if (mtp_guard_is_due(size))
            return NULL;
        rate = load_relaxed(&pool->sampling_rate);
    }
    return without_free_mark(
        rate ? mtp_hit_alloc_counted(mtp_plain_queue(pool), MTP_SLOT_MALLOC, MTP_HIT_UNTRACKED,
                                     rate, size)
             : mtp_hit_alloc(mtp_plain_queue(pool), MTP_SLOT_MALLOC, MTP_HIT_EITHER, size),
        size);
}

void *mtp_malloc_after_miss(size_t size, const void *return_address)
{
    void *block = try_other_fast_paths(size);
    return block ? block : allocate_for(return_address, size, 0, NULL);
}

void *mtp_malloc_slowly(size_t size, size_t alignment, struct mtp_range *fresh,
                        const void *return_address)
{
    void *block = alignment ? NULL : try_other_fast_paths(size);
    return block ? block : allocate_for(return_address, size, alignment, fresh);
}

/* The first allocation may come too early to load an unwinder or start a thread, which some options
 * need. So the options are applied again when the library's constructor runs. */
__attribute__((constructor)) static void finish_applying_options(void)
{
    if (!secure_getenv(MTP_MALLOC_VARIABLE))
        return;
    int saved_errno = errno;
    mtp_free(mtp_malloc_slowly(1, 0, NULL, NULL));
    if (mtpool_configure(mtp_malloc_pool(), NULL) != MTPOOL_OK)
        mtp_malloc_print_error(mtpool_last_error(), "");
    errno = saved_errno;
}

void mtp_malloc_zero(char *block, size_t from, size_t until)
{
    MTP_ASSERT(block);
    int saved_errno = errno;
    size_t size = subtract_or_zero(until, from);
    if (size <= MTP_SMALLEST_PAGE || mtp_early_size(block) ||
        mtp_is_guarded(&mtp_malloc_supply.pool, block))
        memset(block + from, 0, size);
    else
        mtpool_private_zero(&mtp_malloc_supply.pool, block,
                            (struct mtp_range){(uintptr_t)block + from, (uintptr_t)block + until});
    errno = saved_errno;
}

static MTP_NOINLINE void free_slowly(void *block)
{
    if (unlikely(mtp_early_free(block)))
        return;
    int saved_errno = errno;
    mtpool *pool = mtp_malloc_pool();
    if (mtp_is_guarded(&mtp_malloc_supply.pool, block))
        mtpool_private_guard_free(block);
    else if (likely(pool) && unlikely(mtpool_private_free(pool, block) != MTPOOL_OK))
        mtp_report_bad_free(block);
    errno = saved_errno;
}

void mtp_free_after_miss(void *block)
{
    size_t size_class = mtp_marked_class(block);
    if (size_class) {
        mtp_check_not_freed(block, size_class);
        *mtp_mark_address(block, size_class) = mtp_mark_for(block);
    }
    if (!mtp_hit_free(mtp_plain_queue(&mtp_malloc_supply.pool), MTP_SLOT_MALLOC, MTP_HIT_EITHER,
                      MTP_OWN_TAG, block))
        free_slowly(block);
}
