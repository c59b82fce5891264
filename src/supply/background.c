/* The thread is started and ended under `lock`. Another thread may change the answer of
 * job->is_wanted() without getting the lock, or without asking for it, and that change must not be
 * lost. So the holder calls is_wanted() again after unlocking. All these accesses are sequentially
 * consistent, so either the holder sees the change, or the other thread sees what the holder
 * did. */
#include "supply/background.h"

#include "base/cancellation.h"
#include "base/daemon.h"
#include "base/event_count.h"
#include "base/tuning.h"
#include "cache/thread.h"

#include <errno.h>

/* Without a pause, a process at its limit of threads would try to start one at every slow path. */
#define PAUSE_AFTER_FAILURE (10 * MTP_MILLISECOND)

static struct mtp_lock lock;
static pthread_t thread;        /* guarded by `lock` */
static _Atomic pid_t thread_id; /* the kernel's, until a thread has waited for the exit */
static _Atomic(const struct mtp_background_job *) current_job;
static _Atomic bool is_running; /* cleared to tell the thread to end */
static _Atomic bool is_exiting;
static _Atomic mtp_deadline end_of_pause; /* 0 if no start has ever failed */
static _Atomic uint64_t lingers_until;    /* 0 if the thread is not lingering */
static MTP_THREAD_LOCAL bool is_background_thread;

bool mtp_background_is_running(void)
{
    return atomic_load(&is_running) && !atomic_load(&is_exiting);
}

size_t mtp_background_clients(void)
{
    size_t threads = mtp_threads_count();
    return threads == 1 && atomic_load(&lingers_until) ? 2 : threads;
}

/* ---- The background thread ---- */

/* Returns true, once, when the lingering is over. Until then it shortens `sleep` to end in time. */
static bool has_lingered_enough(uint64_t *sleep)
{
    uint64_t until = atomic_load(&lingers_until);
    uint64_t now = mtp_os_coarse_time();
    if (until && now >= until && compare_swap(&lingers_until, &until, 0))
        return true;
    if (until)
        *sleep = min_size(*sleep, max_size(subtract_or_zero(until, now), MTP_MILLISECOND));
    return false;
}

static void *run(void *unused);

/* The caller holds the lock, here and in the two functions that end the thread. */
static void start_thread(void)
{
    atomic_store(&is_running, true);
    if (mtp_start_daemon(run, NULL, &thread) == 0)
        return;
    atomic_store(&is_running, false);
    store_relaxed(&end_of_pause, mtp_deadline_in(PAUSE_AFTER_FAILURE));
}

/* Tells the thread to end, and detaches it so that it need not be joined. */
static void detach_thread(void)
{
    if (atomic_exchange(&is_running, false))
        pthread_detach(thread);
}

/* Returns whether the background thread, which is the caller, must exit. The holder of the lock may
 * be joining this thread, so blocking on the lock could deadlock. */
static bool exit_if_unwanted(const struct mtp_background_job *job)
{
    for (unsigned round = 0; !mtp_try_lock(&lock); mtp_os_back_off(&round))
        if (!mtp_background_is_running())
            return true;
    bool stays = job->is_wanted();
    if (!stays)
        detach_thread();
    mtp_unlock(&lock);
    if (stays)
        return false;
    if (job->is_wanted() && mtp_try_lock(&lock)) {
        if (!atomic_load(&is_running))
            start_thread();
        mtp_unlock(&lock);
    } else if (!mtp_threads_count()) {
        mtp_daemon_hand_over_exit();
    }
    return true;
}

static void *run(void *unused)
{
    const struct mtp_background_job *job = atomic_load(&current_job);
    is_background_thread = true;
    mtp_thread_never_register();
    atomic_store(&thread_id, mtp_os_thread_id());
    pthread_setname_np(pthread_self(), "mtpool-decay");
    for (;;) {
        uint32_t events = mtp_event_count_read();
        if (!mtp_background_is_running())
            return unused;
        uint64_t sleep = job->work();
        /* A thread of the program can also end without running its exit hook: see
         * cache/thread.h. */
        bool has_lost_a_thread = mtp_threads_verify_count();
        if ((has_lingered_enough(&sleep) || has_lost_a_thread) && mtp_background_clients() <= 1) {
            job->finish();
            if (exit_if_unwanted(job))
                return unused;
        }
        mtp_event_count_wait(events, sleep);
    }
}

/* ---- The program's threads ---- */

/* pthread_join() can return while the kernel still counts the thread as part of the process. */
static void await_exit(void)
{
    pid_t id = atomic_exchange(&thread_id, 0);
    if (id)
        mtp_os_await_end_of_thread(id);
}

static void join_thread(void)
{
    MTP_POSTPONE_CANCELLATION();
    atomic_store(&is_running, false);
    mtp_event_count_signal();
    pthread_join(thread, NULL);
    await_exit();
}

/* The background thread must not start or join itself. It can get here when a back end that it
 * calls uses another pool. */
static bool lock_until(mtp_deadline deadline)
{
    return !is_background_thread && !atomic_load(&is_exiting) && mtp_lock_until(&lock, deadline);
}

static void update(const struct mtp_background_job *job, mtp_deadline deadline)
{
    int saved_errno = errno;
    for (bool is_done = false; !is_done && lock_until(deadline);) {
        bool is_wanted = job->is_wanted();
        if (is_wanted && !atomic_load(&is_running))
            start_thread();
        else if (!is_wanted && atomic_load(&is_running))
            join_thread();
        else if (!is_wanted)
            await_exit(); /* the thread may have just decided to exit by itself */
        mtp_unlock(&lock);
        is_done = job->is_wanted() == is_wanted;
    }
    errno = saved_errno;
}

void mtp_background_stop_lingering(void)
{
    const struct mtp_background_job *job = atomic_load(&current_job);
    if (!job || mtp_threads_count() > 1)
        return;
    atomic_store(&lingers_until, 0);
    bool was_running = mtp_background_is_running();
    update(job, MTP_NEVER);
    if (was_running)
        job->finish();
}

/* Records that the program has become single-threaded, and returns whether that has happened
 * several times in quick succession. A race here can only lose a count. */
static bool keeps_joining_its_threads(uint64_t now)
{
    static _Atomic uint64_t last_time;
    static _Atomic unsigned times_in_a_row;
    if (now - atomic_exchange(&last_time, now) > MTP_THREAD_CHURN_INTERVAL)
        store_relaxed(&times_in_a_row, 0);
    return add_relaxed(&times_in_a_row, 1) >= MTP_THREAD_CHURNS_TO_LINGER;
}

/* Runs on each of the program's threads as it exits. */
static void after_thread_ends(void)
{
    const struct mtp_background_job *job = atomic_load(&current_job);
    bool was_running = mtp_background_is_running();
    if (was_running)
        mtp_threads_verify_count();
    size_t threads = mtp_threads_count();
    uint64_t now = mtp_os_coarse_time();
    if (threads > 1) {
        /* If a limit on threads made the start fail, earlier exits may have made room by now. */
        if (!was_running && load_relaxed(&end_of_pause))
            update(job, MTP_AT_ONCE);
    } else if (!was_running || !threads || !keeps_joining_its_threads(now)) {
        mtp_background_stop_lingering();
    } else if (!atomic_exchange(&lingers_until, now + MTP_LINGERING)) {
        mtp_event_count_signal();
    }
}

void mtp_background_update(const struct mtp_background_job *job, mtp_deadline deadline)
{
    if (deadline == MTP_AT_ONCE && !mtp_deadline_has_passed(load_relaxed(&end_of_pause)))
        return;
    atomic_store(&current_job, job);
    mtp_threads_set_end_hook(after_thread_ends);
    update(job, deadline);
}

bool mtp_background_end(void)
{
    if (!lock_until(MTP_NEVER))
        return false;
    bool was_running = atomic_load(&is_running);
    if (was_running)
        join_thread();
    mtp_unlock(&lock);
    return was_running;
}

/* ---- The process ---- */

void mtp_background_after_fork(void)
{
    lock = (struct mtp_lock){0};
    store_relaxed(&thread_id, 0);
    store_relaxed(&is_running, false);
    store_relaxed(&is_exiting, false);
    store_relaxed(&lingers_until, 0);
}

void mtp_background_stop(void)
{
    atomic_store(&is_exiting, true);
    /* Detach the thread, or ThreadSanitizer would report it as leaked. */
    if (mtp_try_lock(&lock)) {
        detach_thread();
        mtp_unlock(&lock);
    }
    mtp_event_count_signal();
}
