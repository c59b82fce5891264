/* The wrappers have the names that the linker's --wrap option expects, as in threads.c. Nothing
 * here takes a lock, because signal handlers may call sigaction() too. */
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

static _Atomic(action_setter *) libc_sigaction;
static _Atomic(handler_setter *) libc_signal;
static _Atomic(handler_setter *) libc_sysv_signal; /* signal() in strict ISO C under glibc */

/* Looks up libc's functions. The first call to a wrapper might come from a signal handler, where
 * dlsym() is not safe, so this also runs as a constructor. */
__attribute__((constructor(101))) static void find_libc(void)
{
    if (load_acquire(&libc_sigaction))
        return;
    int saved_errno = errno;
    action_setter *found = __real_sigaction;
    handler_setter *found_signal = __real_signal;
    if (!found) {
        store_relaxed(&libc_sysv_signal, (handler_setter *)dlsym(RTLD_NEXT, "__sysv_signal"));
        found_signal = (handler_setter *)dlsym(RTLD_NEXT, "signal");
        found = (action_setter *)dlsym(RTLD_NEXT, "sigaction");
        dlerror(); /* clears any error, which the program would take for its own */
    }
    /* In a static program that was linked without --wrap, the plain name is libc's. */
    if (!found)
        found = sigaction;
    store_relaxed(&libc_signal, found_signal);
    store_release(&libc_sigaction, found); /* pairs with the load above */
    errno = saved_errno;
}

static int set_kernel_action(const struct sigaction *action, struct sigaction *old)
{
    return load_relaxed(&libc_sigaction)(SIGSEGV, action, old);
}

/* ---- The program's handler ---- */

/* `program_handler` holds the handler's address and its SA_SIGINFO flag in one word, so that both
 * change atomically. */
#define TAKES_INFO (UINT64_C(1) << 63)

static _Atomic uint64_t program_handler;
static _Atomic bool is_catching;

static uint64_t handler_of(const struct sigaction *action)
{
    return (uintptr_t)action->sa_handler | (action->sa_flags & SA_SIGINFO ? TAKES_INFO : 0);
}

static sighandler_t address_of(uint64_t handler)
{
    return (sighandler_t)(handler & ~TAKES_INFO);
}

/* Ends the process as if no handler were installed. After a real fault it is enough to return,
 * because the instruction then faults again. */
static void act_by_default(bool is_fault)
{
    set_kernel_action(&(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (!is_fault)
        raise(SIGSEGV);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    bool is_fault = info->si_code > 0; /* otherwise a process sent the signal */
    if (is_fault && mtp_is_guarded(&mtp_malloc_supply.pool, info->si_addr))
        mtpool_private_guard_fault(info->si_addr, __builtin_return_address(0));
    uint64_t handler = atomic_load(&program_handler);
    struct sigaction previous = {.sa_handler = address_of(handler)};
    if (previous.sa_handler == SIG_IGN && !is_fault)
        return;
    if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN)
        act_by_default(is_fault);
    else if (handler & TAKES_INFO)
        previous.sa_sigaction(number, info, context);
    else
        previous.sa_handler(number);
}

static bool is_ours(sighandler_t handler)
{
    return (uintptr_t)handler == (uintptr_t)on_signal;
}

/* Installs our handler, and records the one that it replaces as the program's. If another thread
 * installs a handler between our read and our write, the write returns that newer handler, and the
 * loop repeats with it. */
static void chain_handler(void)
{
    struct sigaction previous;
    if (set_kernel_action(NULL, &previous) != 0)
        return;
    while (!is_ours(previous.sa_handler)) {
        uint64_t handler = handler_of(&previous);
        struct sigaction ours = previous;
        ours.sa_sigaction = on_signal;
        ours.sa_flags |= SA_SIGINFO;
        atomic_store(&program_handler, handler);
        if (set_kernel_action(&ours, &previous) != 0 || handler_of(&previous) == handler)
            return;
    }
}

/* The child of vfork() has its own signal handlers, but shares our variables with its parent. If it
 * installed our handler, the parent would believe that it had the handler too. So this function and
 * after_change() do nothing in such a child. */
void mtp_catch_guard_faults(void)
{
    if (atomic_load(&is_catching) || !mtpool_private_owns_its_memory())
        return;
    find_libc();
    if (!atomic_exchange(&is_catching, true))
        chain_handler();
}

static void after_change(int number)
{
    if (number == SIGSEGV && atomic_load(&is_catching) && mtpool_private_owns_its_memory())
        chain_handler();
}

/* ---- The wrappers ---- */

MTP_EXPORT int __wrap_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    find_libc();
    int result = load_relaxed(&libc_sigaction)(number, action, old);
    if (result != 0)
        return result;
    if (old && is_ours(old->sa_handler)) {
        uint64_t handler = atomic_load(&program_handler);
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
        old = address_of(atomic_load(&program_handler));
    after_change(number);
    return old;
}

MTP_EXPORT sighandler_t __wrap_signal(int number, sighandler_t handler)
{
    return set_handler(&libc_signal, number, handler);
}

MTP_EXPORT sighandler_t __wrap___sysv_signal(int number, sighandler_t handler)
{
    return set_handler(&libc_sysv_signal, number, handler);
}

/* NOLINTEND(bugprone-reserved-identifier) */
