/* Wraps the functions that create threads, so that the background thread runs only while the
 * program has several threads. It also wraps the calls that need a single-threaded process.
 *
 * The wrappers have the names that the linker's --wrap option expects, which is how a static
 * program gets them. The shared library also exports them under libc's names. */
#include "api/private.h"
#include "preload/heap.h"

#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */

__attribute__((weak)) mtp_thread_creator __real_pthread_create;

static mtp_thread_creator *libc_pthread_create(void)
{
    static _Atomic(mtp_thread_creator *) found;
    if (!load_relaxed(&found))
        store_relaxed(&found, __real_pthread_create
                                  ? __real_pthread_create
                                  : (mtp_thread_creator *)dlsym(RTLD_NEXT, "pthread_create"));
    return load_relaxed(&found);
}

/* dlsym() discards the message that the program may be about to read from dlerror(), so the look-up
 * is made at start-up. Only a thread that an earlier constructor creates causes it sooner. */
__attribute__((constructor(101))) static void find_libc_pthread_create(void)
{
    if (!libc_pthread_create())
        dlerror(); /* a static program would take this error for its own */
}

MTP_EXPORT int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                     void *(*run)(void *), void *argument)
{
    /* The background thread is started only if a pool needs it, and the program may not have
     * allocated yet. This allocation makes sure that the pool exists. */
    mtp_free(mtp_malloc(1));
    return mtpool_private_create_thread(libc_pthread_create(), thread, attributes, run, argument);
}

/* libc's thrd_create() does not call pthread_create() through its public name, so it needs its own
 * wrapper. The cast is safe because an int is returned in the same register as a pointer, and
 * thrd_join() reads only the int's part of it. */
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

/* ---- Calls that change the privileges of one thread ----
 *
 * libc repeats setuid() and its relatives on every thread, and aborts if the results differ. So the
 * background thread must not outlast a change that gives the program's only thread other privileges
 * than it has. */

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved names */
MTP_EXPORT int prctl(int option, ...)
{
    unsigned long values[4];
    va_list arguments;
    va_start(arguments, option);
    for (size_t i = 0; i < countof(values); i++)
        values[i] = va_arg(arguments, unsigned long);
    va_end(arguments);
    if (option == PR_SET_KEEPCAPS || option == PR_SET_SECUREBITS)
        mtpool_private_await_own_threads();
    return (int)syscall(SYS_prctl, option, values[0], values[1], values[2], values[3]);
}

/* This is weak because musl's static library defines it in one object file with capget(). */
MTP_EXPORT __attribute__((weak)) int capset(void *header, const void *data);

int capset(void *header, const void *data)
{
    mtpool_private_await_own_threads();
    return (int)syscall(SYS_capset, header, data);
}
