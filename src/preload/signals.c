/* The wrappers have the names that the linker's --wrap option expects, as in threads.c. Nothing
 * here takes a lock, since handlers call sigaction() too. */
#include "preload/signals.h"

#include "api/private.h"
#include "preload/heap.h"
#include "profile/guard.h"

#include <dlfcn.h>
#include <signal.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */

typedef int action_setter(int number, const struct sigaction *action, struct sigaction *old);
typedef sighandler_t handler_setter(int number, sighandler_t handler);

/* ---- libc's functions ---- */

__attribute__((weak)) action_setter __real_sigaction;
__attribute__((weak)) handler_setter __real_signal;

static _Atomic(action_setter *) libcs_sigaction;
static _Atomic(handler_setter *) libcs_signal;
static _Atomic(handler_setter *) libcs_sysv_signal; /* glibc's signal() in a strict ISO C program */

/* dlsym() is not safe in a signal handler, so this runs early. */
__attribute__((constructor(101))) static void find_libc(void)
{
    if (load_acquire(&libcs_sigaction))
        return;
    int saved_errno = errno;
    action_setter *found = __real_sigaction;
    handler_setter *found_signal = __real_signal;
    if (!found) {
        store_relaxed(&libcs_sysv_signal, (handler_setter *)dlsym(RTLD_NEXT, "__sysv_signal"));
        found_signal = (handler_setter *)dlsym(RTLD_NEXT, "signal");
        found = (action_setter *)dlsym(RTLD_NEXT, "sigaction");
        dlerror(); /* so that the program does not find a failure of ours there */
    }
    /* In a static program that was linked without --wrap, the plain name is libc's. */
    if (!found)
        found = sigaction;
    store_relaxed(&libcs_signal, found_signal);
    store_release(&libcs_sigaction, found); /* pairs with the load above */
    errno = saved_errno;
}

static int set_kernels_action(const struct sigaction *action, struct sigaction *old)
{
    return load_relaxed(&libcs_sigaction)(SIGSEGV, action, old);
}

/* ---- The program's handler ---- */

/* One word has both the address and this flag, so that they change together. */
#define TAKES_INFO (UINT64_C(1) << 63)

static _Atomic uint64_t programs_handler;
static _Atomic bool is_catching;

static uint64_t handler_of(const struct sigaction *action)
{
    return (uintptr_t)action->sa_handler | (action->sa_flags & SA_SIGINFO ? TAKES_INFO : 0);
}

static sighandler_t address_of(uint64_t handler)
{
    return (sighandler_t)(handler & ~TAKES_INFO);
}

/* A fault happens again when the handler returns, and then ends the process in the usual way. */
static void act_by_default(bool is_fault)
{
    set_kernels_action(&(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (!is_fault)
        raise(SIGSEGV);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    bool is_fault = info->si_code > 0; /* or else a process has sent the signal */
    if (is_fault && mtp_is_guarded(&mtp_malloc_room.pool, info->si_addr))
        mtpool_private_guard_fault(info->si_addr, __builtin_return_address(0));
    uint64_t handler = atomic_load(&programs_handler);
    struct sigaction programs = {.sa_handler = address_of(handler)};
    if (programs.sa_handler == SIG_IGN && !is_fault)
        return;
    if (programs.sa_handler == SIG_DFL || programs.sa_handler == SIG_IGN)
        act_by_default(is_fault);
    else if (handler & TAKES_INFO)
        programs.sa_sigaction(number, info, context);
    else
        programs.sa_handler(number);
}

static bool is_ours(sighandler_t handler)
{
    return (uintptr_t)handler == (uintptr_t)on_signal;
}

/* Puts our handler in front of the one that the kernel has. If another thread sets one meanwhile,
 * our call displaces that, and so it goes round again. */
static void go_in_front(void)
{
    struct sigaction programs;
    if (set_kernels_action(NULL, &programs) != 0)
        return;
    while (!is_ours(programs.sa_handler)) {
        uint64_t handler = handler_of(&programs);
        struct sigaction ours = programs;
        ours.sa_sigaction = on_signal;
        ours.sa_flags |= SA_SIGINFO;
        atomic_store(&programs_handler, handler);
        if (set_kernels_action(&ours, &programs) != 0 || handler_of(&programs) == handler)
            return;
    }
}

/* The child of vfork() has handlers of its own, but shares our variables with its parent. */
void mtp_catch_guard_faults(void)
{
    if (atomic_load(&is_catching) || !mtpool_private_owns_its_memory())
        return;
    find_libc();
    if (!atomic_exchange(&is_catching, true))
        go_in_front();
}

static void after_change(int number)
{
    if (number == SIGSEGV && atomic_load(&is_catching) && mtpool_private_owns_its_memory())
        go_in_front();
}

/* ---- The wrappers ---- */

MTP_EXPORT int __wrap_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    find_libc();
    int result = load_relaxed(&libcs_sigaction)(number, action, old);
    if (result != 0)
        return result;
    if (old && is_ours(old->sa_handler)) {
        uint64_t handler = atomic_load(&programs_handler);
        old->sa_handler = address_of(handler);
        old->sa_flags &= handler & TAKES_INFO ? ~0 : ~SA_SIGINFO;
    }
    if (action)
        after_change(number);
    return 0;
}

static sighandler_t set_handler(_Atomic(handler_setter *) *set, int number, sighandler_t handler)
{
    find_libc();
    sighandler_t old = load_relaxed(set)(number, handler);
    if (is_ours(old))
        old = address_of(atomic_load(&programs_handler));
    after_change(number);
    return old;
}

MTP_EXPORT sighandler_t __wrap_signal(int number, sighandler_t handler)
{
    return set_handler(&libcs_signal, number, handler);
}

MTP_EXPORT sighandler_t __wrap___sysv_signal(int number, sighandler_t handler)
{
    return set_handler(&libcs_sysv_signal, number, handler);
}

/* NOLINTEND(bugprone-reserved-identifier) */
