#include "preload/pool.h"

#include "api/private.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define DEFAULTS "name=malloc,check=off"

struct mtp_supply mtp_malloc_supply;

static const struct mtp_pool_role role = {
    .room = &mtp_malloc_supply,
    .slot = MTP_SLOT_MALLOC,
    .serves_libc = true,
};

_Atomic(mtpool *) mtp_malloc_published_pool;
uintptr_t mtp_free_secret;

void mtp_malloc_print_error(const char *text, const char *more)
{
    const struct iovec parts[] = {{"libmtpool-malloc: ", strlen("libmtpool-malloc: ")},
                                  {(void *)text, strlen(text)},
                                  {(void *)more, strlen(more)},
                                  {"\n", 1}};
    syscall(SYS_writev, STDERR_FILENO, parts, countof(parts));
}

/* One bad option causes all of the options to be ignored. The message lists them all, so that an
 * operator does not have to guess which ones apply. */
static void report_bad_options(void)
{
    char line[2048];
    const char *options = secure_getenv(MTP_MALLOC_VARIABLE);
    snprintf(line, sizeof line, "%s; using the defaults in place of ", mtpool_last_error());
    mtp_malloc_print_error(line, options ? options : "any options");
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

/* Creates the pool with the user's options, or reports why it cannot. glibc's loader and the
 * functions in .preinit_array may call malloc() before libc has set `environ`, when getenv() would
 * find nothing. In that case `environ` is set temporarily, which is safe because no other thread
 * exists yet. */
static mtpool *create_from_environment(void)
{
    bool is_early = !environ;
    if (is_early)
        environ = initial_environment();
    mtpool *pool = mtpool_private_create_malloc_pool(&role, DEFAULTS, MTP_MALLOC_VARIABLE);
    if (!pool)
        report_bad_options();
    if (is_early)
        environ = NULL;
    return pool;
}

/* The secret comes from the addresses of the library and the stack, which the kernel randomizes.
 * Setting the top bit keeps a mark from ever being zero or a valid pointer. */
static void choose_free_secret(void)
{
    uintptr_t addresses = (uintptr_t)&mtp_free_secret ^ (uintptr_t)__builtin_frame_address(0) << 16;
    mtp_free_secret = addresses * UINT64_C(0x9e3779b97f4a7c15) | UINT64_C(1) << 63;
}

static MTP_NOINLINE mtpool *create_pool(void)
{
    static pthread_mutex_t first_use = PTHREAD_MUTEX_INITIALIZER;
    /* Creating the pool can reenter malloc(), for example through a wrapper around mmap(). The
     * nested call returns NULL here, because taking the lock again would deadlock. */
    static MTP_THREAD_LOCAL bool is_creating;
    if (is_creating)
        return NULL;
    is_creating = true;
    pthread_mutex_lock(&first_use);
    mtpool *pool = load_relaxed(&mtp_malloc_published_pool);
    if (!pool)
        choose_free_secret();
    if (!pool && !(pool = create_from_environment()))
        pool = mtpool_private_create_malloc_pool(&role, DEFAULTS, NULL);
    store_release(&mtp_malloc_published_pool, pool); /* pairs with each load outside the lock */
    pthread_mutex_unlock(&first_use);
    is_creating = false;
    return pool;
}

mtpool *mtp_malloc_pool(void)
{
    mtpool *pool = load_acquire(&mtp_malloc_published_pool);
    return likely(pool) ? pool : create_pool();
}
