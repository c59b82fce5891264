/* The option `guard` catches SIGSEGV. The program's own faults must still reach its handler, or
 * kill it if it has none. */
#include "guard.h"

#include <setjmp.h>
#include <sys/mman.h>

/* NOLINTBEGIN(clang-analyzer-unix.Malloc,clang-analyzer-optin.portability.UnixAPI) */

static sigjmp_buf recovery;
static void *volatile fault_address;
static volatile bool had_mask_and_stack;

static void recover(int number, siginfo_t *info, void *context)
{
    (void)context;
    sigset_t mask;
    stack_t stack;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    sigaltstack(NULL, &stack);
    had_mask_and_stack =
        sigismember(&mask, SIGUSR1) && sigismember(&mask, number) && stack.ss_flags & SS_ONSTACK;
    fault_address = info->si_addr;
    siglongjmp(recovery, 1);
}

static void install_recovery(void)
{
    static char stack[64 * KIB];
    CHECK_EQ(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL), 0);
    struct sigaction action = {.sa_sigaction = recover, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    struct sigaction old;
    sigaddset(&action.sa_mask, SIGUSR1);
    CHECK_EQ(sigaction(SIGSEGV, &action, &old), 0);
    CHECK(old.sa_handler == SIG_DFL && !(old.sa_flags & SA_SIGINFO));
}

static void check_recovers_at(char *address)
{
    fault_address = NULL;
    if (!sigsetjmp(recovery, 1))
        read_byte(address);
    CHECK(fault_address == address && had_mask_and_stack);
}

static void recover_and_then_use_after_free(void)
{
    size_t page = (size_t)getpagesize();
    char *block = opaque(guarded_block(101));
    struct sigaction seen;
    CHECK(sigaction(SIGSEGV, NULL, &seen) == 0 && seen.sa_sigaction == recover);
    check_recovers_at(mmap(NULL, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *protected = valloc(page);
    CHECK_EQ(mprotect(protected, page, PROT_NONE), 0);
    check_recovers_at(protected);

    /* The child of vfork() shares the parent's memory. Python's subprocess resets signal handlers
     * in such a child, and that must not change the parent's handler. */
    pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL); /* NOLINT(clang-analyzer-unix.Vfork) */
        _exit(EXIT_SUCCESS);
    }
    check_exits_cleanly(child);
    check_recovers_at(protected);

    announced(block);
    free(opaque(block));
    read_byte(block);
}

static void install_before_all_constructors(int argc, char **argv)
{
    if (is_fresh_run_of("an_earlier_handler_gets_only_faults_outside_guarded_blocks", argc, argv))
        install_recovery();
}
RUN_FIRST(install_before_all_constructors);

static void an_earlier_handler_gets_only_faults_outside_guarded_blocks(void)
{
    struct fresh fresh = {.options = "guard=1"};
    if (IN_FRESH_PROCESS(&fresh))
        recover_and_then_use_after_free();
    else
        check_reported(&fresh, "use after free", "0 bytes inside");
}

static void a_later_handler_gets_only_faults_outside_guarded_blocks(void)
{
    struct fresh fresh = {.options = "guard=1"};
    if (IN_FRESH_PROCESS(&fresh)) {
        guarded_block(101);
        install_recovery();
        recover_and_then_use_after_free();
    } else {
        check_reported(&fresh, "use after free", "0 bytes inside");
    }
}

static volatile sig_atomic_t signals_seen;

static void count_signal(int number)
{
    signals_seen += number == SIGSEGV;
}

static void handlers_from_signal_work_too(void)
{
    struct fresh fresh = {.options = "guard=1"};
    if (IN_FRESH_PROCESS(&fresh)) {
        char *block = guarded_block(101);
        CHECK(signal(SIGSEGV, count_signal) == SIG_DFL);
        raise(SIGSEGV);
        CHECK(signal(SIGSEGV, SIG_IGN) == count_signal);
        raise(SIGSEGV);
        CHECK_EQ(signals_seen, 1);
        read_byte(announced(block + 112));
        return;
    }
    check_reported(&fresh, "buffer overflow", "11 bytes after");
}

static void without_a_handler_faults_outside_guarded_blocks_kill_as_usual(void)
{
    struct fresh fresh = {.options = "guard=1"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        check_passed_in_silence(&fresh);
        return;
    }
    guarded_block(101);
    for (int is_sent = 0; is_sent < 2; is_sent++) {
        pid_t child = fork();
        if (child == 0) {
            if (is_sent)
                raise(SIGSEGV);
            else
                read_byte(opaque(NULL));
            _exit(EXIT_SUCCESS);
        }
        int status = wait_for_child(child);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    }
}

/* NOLINTEND(clang-analyzer-unix.Malloc,clang-analyzer-optin.portability.UnixAPI) */

const struct tap_case guard_signal_cases[] = {
    TAP_CASE(an_earlier_handler_gets_only_faults_outside_guarded_blocks),
    TAP_CASE(a_later_handler_gets_only_faults_outside_guarded_blocks),
    TAP_CASE(handlers_from_signal_work_too),
    TAP_CASE(without_a_handler_faults_outside_guarded_blocks_kill_as_usual),
    {NULL, NULL},
};
