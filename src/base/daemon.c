#include "base/daemon.h"

#include "base/os.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    STACK_SIZE = 256 << 10
};

/* How the process was scheduled when mtp_daemons_prepare() ran. */
static struct {
    cpu_set_t processors;
    bool has_filter; /* a seccomp filter was installed */
    bool must_keep_policy;
} at_start;

static MTP_THREAD_LOCAL bool is_starting;

/* ---- Scheduling ----
 *
 * A seccomp filter may kill the process for a call that changes how a thread is scheduled. Under a
 * filter that was there from the start, we therefore undo only the changes that the program has
 * made since, which prove that the filter allows those calls. If the program has installed a filter
 * later, we know nothing about it, and do not even query the scheduling. */

static bool has_filter(void)
{
    return prctl(PR_GET_SECCOMP) > 0;
}

static bool is_real_time(void)
{
    long policy = syscall(SYS_sched_getscheduler, 0); /* musl's wrapper always fails */
    return policy == SCHED_FIFO || policy == SCHED_RR;
}

void mtp_daemons_prepare(void)
{
    sched_getaffinity(0, sizeof at_start.processors, &at_start.processors);
    at_start.has_filter = has_filter();
    at_start.must_keep_policy = at_start.has_filter && is_real_time();
}

/* Drops the real-time policy and the affinity that the new thread would inherit. The new thread
 * cannot do this itself, because with those settings it might never get to run. */
static void ask_for_ordinary_scheduling(pthread_attr_t *attributes)
{
    if (has_filter() != at_start.has_filter)
        return;
    if (!at_start.must_keep_policy && is_real_time()) {
        pthread_attr_setinheritsched(attributes, PTHREAD_EXPLICIT_SCHED);
        pthread_attr_setschedpolicy(attributes, SCHED_OTHER);
        pthread_attr_setschedparam(attributes, &(struct sched_param){0});
    }
#ifdef __GLIBC__
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) == 0 && !CPU_EQUAL(&own, &at_start.processors))
        pthread_attr_setaffinity_np(attributes, sizeof own, &at_start.processors);
#endif
}

#ifndef __GLIBC__
/* musl has no attribute for the affinity, so it is set once the thread exists. If the thread has
 * already ended, musl changes the caller's affinity instead, which the last call undoes. */
static void restore_affinity_of(pthread_t thread)
{
    cpu_set_t own;
    if (has_filter() != at_start.has_filter || sched_getaffinity(0, sizeof own, &own) != 0 ||
        CPU_EQUAL(&own, &at_start.processors))
        return;
    pthread_setaffinity_np(thread, sizeof own, &at_start.processors);
    sched_setaffinity(0, sizeof own, &own);
}
#endif

/* ---- Starting ---- */

enum options {
    SMALL_STACK = 1,
    ORDINARY_SCHEDULING = 2
};

static int create_thread(void *(*run)(void *), void *argument, pthread_t *thread, unsigned options)
{
    pthread_attr_t attributes;
    pthread_t detached;
    pthread_attr_init(&attributes);
    if (options & SMALL_STACK)
        pthread_attr_setstacksize(&attributes, STACK_SIZE);
    if (options & ORDINARY_SCHEDULING)
        ask_for_ordinary_scheduling(&attributes);
    is_starting = true;
    int error = pthread_create(thread ? thread : &detached, &attributes, run, argument);
    is_starting = false;
    pthread_attr_destroy(&attributes);
#ifndef __GLIBC__
    if (!error && options & ORDINARY_SCHEDULING)
        restore_affinity_of(thread ? *thread : detached);
#endif
    if (!error && !thread)
        pthread_detach(detached);
    return error;
}

int mtp_start_daemon(void *(*run)(void *), void *argument, pthread_t *thread)
{
    /* Each attempt asks for less. A small stack fails if the program's thread-local variables,
     * which are placed on it, do not fit. The original affinity fails if the process has since lost
     * all of those processors. */
    static const unsigned attempts[] = {SMALL_STACK | ORDINARY_SCHEDULING, ORDINARY_SCHEDULING, 0};
    sigset_t all;
    sigset_t original;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &original);
    int error = -1;
    for (size_t i = 0; error && i < countof(attempts); i++)
        error = create_thread(run, argument, thread, attempts[i]);
    pthread_sigmask(SIG_SETMASK, &original, NULL);
    return error;
}

bool mtp_is_starting_daemon(void)
{
    return is_starting;
}

/* ---- Ending ---- */

static void *outlive_daemon(void *daemon)
{
    mtp_os_await_end_of_thread((pid_t)(intptr_t)daemon);
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    return NULL;
}

void mtp_daemon_hand_over_exit(void)
{
    create_thread(outlive_daemon, (void *)(intptr_t)mtp_os_thread_id(), NULL, 0);
}
