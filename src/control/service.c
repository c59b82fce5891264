#include "control/service.h"

#include "base/daemon.h"
#include "base/error.h"
#include "cache/thread.h"
#include "control/periodic.h"
#include "control/server.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* The thread looks for new options, and for a socket that the program has closed, this often. */
#define LONGEST_SLEEP (200 * MTP_MILLISECOND)
#define FIRST_SLEEP (5 * MTP_MILLISECOND)
#define TIMEOUT_AT_EXIT MTP_SECOND

static struct {
    struct mtp_lock lock;
    size_t thread_holders;
    size_t socket_holders;
    _Atomic bool is_running; /* also read without the lock, at exit */
    struct mtp_fd listener;
    /* The listener that the thread uses outside the lock. Only the thread closes that one, since
     * the program could be given its number at once. */
    struct mtp_fd watched;
} state;

static struct mtp_lock work_lock; /* comes before the other */

static bool is_listener_watched(void)
{
    return state.watched.inode == state.listener.inode;
}

static void close_listener(void)
{
    /* This refuses new clients, and ends the thread's poll(). */
    if (mtp_fd_is_ours(&state.listener))
        shutdown(state.listener.number, SHUT_RDWR);
    if (!is_listener_watched())
        mtp_fd_close(&state.listener);
    state.listener = (struct mtp_fd){0};
}

/* A daemon closes every descriptor that it does not know, ours too. */
static mtpool_status listen_if_wanted(void)
{
    return state.socket_holders && !mtp_fd_is_ours(&state.listener)
               ? mtp_server_listen(&state.listener)
               : MTPOOL_OK;
}

/* After pthread_exit() in main(), a process ends with its last thread, which must not be ours. The
 * first thread stays behind as a zombie. */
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

/* False if the thread is to end. */
static bool go_on(void)
{
    bool is_last = is_last_thread();
    mtp_lock_until(&state.lock, MTP_NEVER);
    bool goes_on = (state.thread_holders && !is_last) || mtp_server_is_busy();
    state.is_running = goes_on;
    if (!is_listener_watched())
        mtp_fd_close(&state.watched);
    if (goes_on)
        listen_if_wanted();
    else
        mtp_server_hang_up(); /* under the lock, before the next thread can start */
    state.watched = goes_on ? state.listener : (struct mtp_fd){0};
    mtp_unlock(&state.lock);
    return goes_on;
}

static void *run(void *unused)
{
    mtp_thread_never_enrol();
    pthread_setname_np(pthread_self(), "mtpool-control");
    for (uint64_t sleep = FIRST_SLEEP; go_on();) {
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

/* Under the lock, like the next. */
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

static void count_holder(unsigned services, int change)
{
    state.thread_holders += services & MTP_SERVICE_THREAD ? (size_t)change : 0;
    state.socket_holders += services & MTP_SERVICE_SOCKET ? (size_t)change : 0;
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
    mtp_lock_until(&work_lock, deadline);
    for (unsigned round = 0; mtp_server_is_busy() && mtp_back_off_until(&round, deadline);)
        continue;
}
