#include "control/service.h"

#include "base/assert.h"
#include "base/daemon.h"
#include "base/error.h"
#include "cache/thread.h"
#include "control/periodic.h"
#include "control/server.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* The thread wakes at least this often, to notice new options or a socket that the program
 * closed. */
#define LONGEST_SLEEP (200 * MTP_MILLISECOND)
#define FIRST_SLEEP (5 * MTP_MILLISECOND)
#define TIMEOUT_AT_EXIT MTP_SECOND

static struct {
    struct mtp_lock lock;
    size_t thread_holders;
    size_t socket_holders;
    _Atomic bool is_running; /* also read without the lock, at exit */
    struct mtp_fd listener;
    /* The listener that the thread is using outside the lock. Only that thread may close it,
     * because the program could otherwise reuse its number while the thread still polls it. */
    struct mtp_fd watched;
} state;

/* Held while the thread serves clients or saves files. It is taken before state.lock. */
static struct mtp_lock work_lock;

static bool is_listener_watched(void)
{
    return state.watched.inode == state.listener.inode;
}

static void close_listener(void)
{
    /* The shutdown refuses new clients, and wakes the thread from poll(). */
    if (mtp_fd_is_ours(&state.listener))
        shutdown(state.listener.number, SHUT_RDWR);
    if (!is_listener_watched())
        mtp_fd_close(&state.listener);
    state.listener = (struct mtp_fd){0};
}

/* Creates the listener if a pool wants one. It may have to be created again, because a program that
 * daemonizes closes every file descriptor that it does not know. */
static mtpool_status listen_if_wanted(void)
{
    return state.socket_holders && !mtp_fd_is_ours(&state.listener)
               ? mtp_server_listen(&state.listener)
               : MTPOOL_OK;
}

/* Returns whether the service thread is the only thread still running. After pthread_exit() in
 * main(), a process lives until its last thread ends, so this thread must not keep it alive. The
 * main thread remains as a zombie, and still counts as one of the threads in /proc. So the test is
 * for the state Z and at most two threads. */
static bool is_last_thread(void)
{
    enum {
        FIELDS_FROM_STATE_TO_THREADS = 17
    };
    char status[1024];
    if (mtp_threads_count() || !mtp_read_text("/proc/self/stat", status, sizeof status))
        return false;
    const char *field = strrchr(status, ')');
    if (!field || strncmp(field, ") Z", strlen(") Z")) != 0)
        return false;
    for (int i = 0; field && i <= FIELDS_FROM_STATE_TO_THREADS; i++)
        field = strchr(field + 1, ' ');
    return field && strtol(field, NULL, 10) <= 2;
}

/* Decides whether the thread goes round its loop again, and which listener it then polls. Returns
 * false if the thread should exit. */
static bool prepare_next_round(void)
{
    bool is_last = is_last_thread();
    mtp_lock_until(&state.lock, MTP_NEVER);
    bool continues = (state.thread_holders && !is_last) || mtp_server_is_busy();
    state.is_running = continues;
    if (!is_listener_watched())
        mtp_fd_close(&state.watched);
    if (continues)
        listen_if_wanted();
    else
        mtp_server_hang_up(); /* under the lock, so that a new thread cannot start yet */
    state.watched = continues ? state.listener : (struct mtp_fd){0};
    mtp_unlock(&state.lock);
    return continues;
}

static void *run(void *unused)
{
    mtp_thread_never_register();
    pthread_setname_np(pthread_self(), "mtpool-control");
    for (uint64_t sleep = FIRST_SLEEP; prepare_next_round();) {
        mtp_server_wait(&state.watched, sleep);
        mtp_lock_until(&work_lock, MTP_NEVER);
        mtp_server_serve(&state.watched);
        sleep = min_size(mtp_save_due_files(), LONGEST_SLEEP);
        mtp_unlock(&work_lock);
    }
    if (is_last_thread())
        mtp_daemon_hand_over_exit();
    return unused;
}

/* Starts the socket and the thread if they are wanted and missing. Needs state.lock. */
static mtpool_status start_what_is_held(void)
{
    mtpool_status status = listen_if_wanted();
    if (status != MTPOOL_OK || state.is_running || !state.thread_holders)
        return status;
    int error = mtp_start_daemon(run, NULL, NULL);
    state.is_running = !error;
    return error
               ? mtp_note_cause(MTPOOL_UNAVAILABLE,
                                "cannot start a thread for control, report or profile_interval: %s",
                                mtp_os_describe_error(error))
               : MTPOOL_OK;
}

/* Adds `change` to the reference counts of the services. Needs state.lock. */
static void count_holder(unsigned services, int change)
{
    state.thread_holders += services & MTP_SERVICE_THREAD ? (size_t)change : 0;
    state.socket_holders += services & MTP_SERVICE_SOCKET ? (size_t)change : 0;
    MTP_ASSERT(services & MTP_SERVICE_THREAD);
    if (!state.socket_holders)
        close_listener();
}

mtpool_status mtp_services_hold(unsigned services)
{
    if (!services)
        return MTPOOL_OK;
    mtp_lock_until(&state.lock, MTP_NEVER);
    count_holder(services, 1);
    mtpool_status status = start_what_is_held();
    if (status != MTPOOL_OK)
        count_holder(services, -1);
    mtp_unlock(&state.lock);
    return status;
}

void mtp_services_release(unsigned services)
{
    if (!services)
        return;
    mtp_lock_until(&state.lock, MTP_NEVER);
    count_holder(services, -1);
    mtp_unlock(&state.lock);
}

void mtp_services_after_fork(void)
{
    if (state.is_running)
        mtp_server_after_fork();
    mtp_fd_close(&state.listener);
    mtp_fd_close(&state.watched);
    state.lock = work_lock = (struct mtp_lock){0};
    state.is_running = false;
}

void mtp_services_resume(void)
{
    mtp_lock_until(&state.lock, MTP_NEVER);
    if (start_what_is_held() != MTPOOL_OK)
        close_listener();
    mtp_unlock(&state.lock);
}

void mtp_services_stop(void)
{
    if (!state.is_running)
        return;
    mtp_deadline deadline = mtp_deadline_in(TIMEOUT_AT_EXIT);
    /* The lock is never released, which keeps the thread from starting more work. */
    mtp_lock_until(&work_lock, deadline);
    for (unsigned round = 0; mtp_server_is_busy() && mtp_back_off_until(&round, deadline);)
        continue;
}
