/* The calls that create threads. Their names are those that the linker's --wrap option expects,
 * which is how a static program gets them. The shared library exports them under libc's names as
 * well. */
#include "api/private.h"
#include "preload/heap.h"

#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */

__attribute__((weak)) mtp_thread_creator __real_pthread_create;

/* The lookup takes the loader's lock, but the first call comes while there is only one thread. */
static mtp_thread_creator *libcs_pthread_create(void)
{
    static _Atomic(mtp_thread_creator *) found;
    if (!load_relaxed(&found))
        store_relaxed(&found, __real_pthread_create
                                  ? __real_pthread_create
                                  : (mtp_thread_creator *)dlsym(RTLD_NEXT, "pthread_create"));
    return load_relaxed(&found);
}

MTP_EXPORT int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                     void *(*run)(void *), void *argument)
{
    /* The pool must exist if it is to ask for the background thread. */
    mtp_free(mtp_malloc(1));
    return mtpool_private_create_thread(libcs_pthread_create(), thread, attributes, run, argument);
}

/* libc's own does not go through pthread_create()'s name. The function's int is returned in the
 * same register as a pointer, and thrd_join() reads only that part. */
MTP_EXPORT int __wrap_thrd_create(thrd_t *thread, thrd_start_t run, void *argument)
{
    int error =
        __wrap_pthread_create(thread, NULL, (void *(*)(void *))(void (*)(void))run, argument);
    return !error ? thrd_success : error == ENOMEM ? thrd_nomem : thrd_error;
}

/* NOLINTEND(bugprone-reserved-identifier) */

/* ---- Calls that fail in a process with several threads ---- */

MTP_EXPORT int unshare(int flags)
{
    mtpool_private_await_own_threads();
    return (int)syscall(SYS_unshare, flags);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved names */
MTP_EXPORT int setns(int descriptor, int kind)
{
    mtpool_private_await_own_threads();
    return (int)syscall(SYS_setns, descriptor, kind);
}
