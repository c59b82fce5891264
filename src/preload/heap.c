#include "preload/heap.h"

#include "api/private.h"
#include "base/tuning.h"
#include "preload/early.h"
#include "profile/guard.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define VARIABLE "MTPOOL_MALLOC"
#define DEFAULTS "name=malloc,check=off"

struct mtp_supply mtp_malloc_room;

static const struct mtp_pool_role role = {
    .room = &mtp_malloc_room,
    .slot = MTP_SLOT_MALLOC,
    .serves_libc = true,
};

_Atomic(mtpool *) mtp_the_malloc_pool;
static MTP_THREAD_LOCAL bool is_starting; /* in the call that makes the pool */

void mtp_malloc_complain(const char *text, const char *more)
{
    const struct iovec parts[] = {{"libmtpool-malloc: ", strlen("libmtpool-malloc: ")},
                                  {(void *)text, strlen(text)},
                                  {(void *)more, strlen(more)},
                                  {"\n", 1}};
    syscall(SYS_writev, STDERR_FILENO, parts, countof(parts));
}

/* A bad option takes the good ones with it, which an operator must not have to guess. */
static void complain_of_options(void)
{
    char line[2048];
    const char *options = secure_getenv(VARIABLE);
    snprintf(line, sizeof line, "%s; using the defaults in place of ", mtpool_last_error());
    mtp_malloc_complain(line, options ? options : "any options");
}

/* Returns the environment that the process started with. musl sets `environ` before it runs any
 * code but its own, so only glibc needs this. */
static char **initial_environment(void)
{
#ifdef __GLIBC__
    /* This points at argc. The arguments follow, then a NULL, and then the environment. */
    extern void *__libc_stack_end;
    char **word = (char **)__libc_stack_end + 1;
    while (*word)
        word++;
    return word + 1;
#else
    return NULL;
#endif
}

/* The loader and .preinit_array call malloc before libc has set `environ`, and before any second
 * thread could see it change. */
static mtpool *create_from_environment(void)
{
    bool is_early = !environ;
    if (is_early)
        environ = initial_environment();
    mtpool *pool = mtpool_private_create_malloc_pool(&role, DEFAULTS, VARIABLE);
    if (!pool)
        complain_of_options();
    if (is_early)
        environ = NULL;
    return pool;
}

static MTP_NOINLINE mtpool *create_pool(void)
{
    static pthread_mutex_t first_use = PTHREAD_MUTEX_INITIALIZER;
    static MTP_THREAD_LOCAL bool is_creating;
    if (is_creating)
        return NULL;
    is_creating = true;
    pthread_mutex_lock(&first_use);
    mtpool *pool = load_relaxed(&mtp_the_malloc_pool);
    if (!pool)
        mtp_choose_free_secret();
    if (!pool && !(pool = create_from_environment()))
        pool = mtpool_private_create_malloc_pool(&role, DEFAULTS, NULL);
    store_release(&mtp_the_malloc_pool, pool); /* pairs with each load outside the lock */
    pthread_mutex_unlock(&first_use);
    is_creating = false;
    return pool;
}

mtpool *mtp_malloc_pool(void)
{
    mtpool *pool = load_acquire(&mtp_the_malloc_pool);
    return likely(pool) ? pool : create_pool();
}

MTP_ALWAYS_INLINE void *without_free_mark(void *block, size_t size)
{
    size_t size_class = block && size <= MTP_MAX_SMALL ? mtp_marked_class(block) : MTP_NO_CLASS;
    if (size_class)
        *mtp_place_of_mark(block, size_class) = 0;
    return block;
}

/* Small blocks may be less aligned than the pool. */
static inline void *allocate(mtpool *pool, size_t size, size_t alignment, struct mtp_range *fresh)
{
    if (alignment > MTP_LARGEST_UNIT)
        return NULL;
    return mtpool_private_alloc(pool, max_size(size, min_size(alignment, MTP_QUANTUM)), alignment,
                                fresh);
}

/* The first allocation also maps the first memory, so it is a part of starting. */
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

static MTP_NOINLINE void *allocate_for(const void *caller, size_t size, size_t alignment,
                                       struct mtp_range *fresh)
{
    int saved_errno = errno;
    mtpool *pool = load_acquire(&mtp_the_malloc_pool);
    mtpool_private_sampler.caller = caller;
    void *block = unlikely(mtp_guard_is_due(size))
                      ? mtp_guard_try_alloc(&mtp_malloc_room.pool, size, alignment, caller)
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
    void *block = mtpool_private_try_alloc(&mtp_malloc_room.pool, size, wants_own_mapping);
    mtpool_private_sampler.caller = NULL;
    errno = saved_errno;
    return without_free_mark(block, size);
}

/* The hits that are not inlined: of a large block, with check=on, and while the pool is sampling.
 * This part saves no register. */
MTP_ALWAYS_INLINE void *other_hit(size_t size)
{
    mtpool *pool = &mtp_malloc_room.pool;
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
    void *block = other_hit(size);
    return block ? block : allocate_for(return_address, size, 0, NULL);
}

void *mtp_malloc_slowly(size_t size, size_t alignment, struct mtp_range *fresh,
                        const void *return_address)
{
    void *block = alignment ? NULL : other_hit(size);
    return block ? block : allocate_for(return_address, size, alignment, fresh);
}

/* The first allocation may come too early to load an unwinder or start a thread. */
__attribute__((constructor)) static void finish_applying_options(void)
{
    if (!secure_getenv(VARIABLE))
        return;
    int saved_errno = errno;
    free(mtp_malloc_slowly(1, 0, NULL, NULL));
    if (mtpool_configure(mtp_malloc_pool(), NULL) != MTPOOL_OK)
        mtp_malloc_complain(mtpool_last_error(), "");
    errno = saved_errno;
}

void mtp_malloc_zero(char *block, size_t from, size_t until)
{
    int saved_errno = errno;
    size_t size = subtract_or_zero(until, from);
    if (size <= MTP_SMALLEST_PAGE || mtp_early_size(block) ||
        mtp_is_guarded(&mtp_malloc_room.pool, block))
        memset(block + from, 0, size);
    else
        mtpool_private_zero(&mtp_malloc_room.pool, block,
                            (struct mtp_range){(uintptr_t)block + from, (uintptr_t)block + until});
    errno = saved_errno;
}

static MTP_NOINLINE void free_slowly(void *block)
{
    if (unlikely(mtp_early_free(block)))
        return;
    int saved_errno = errno;
    mtpool *pool = mtp_malloc_pool();
    if (mtp_is_guarded(&mtp_malloc_room.pool, block))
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
        *mtp_place_of_mark(block, size_class) = mtp_mark_for(block);
    }
    if (!mtp_hit_free(mtp_plain_queue(&mtp_malloc_room.pool), MTP_SLOT_MALLOC, MTP_HIT_EITHER,
                      MTP_OWN_TAG, block))
        free_slowly(block);
}
