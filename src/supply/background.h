/* Starting and ending the process's one background thread. This file knows nothing of pools, and
 * decay.c supplies the work.
 *
 * A program that has joined its threads may rely on being single-threaded, as unshare() and setns()
 * require. So when a thread's exit leaves the program with only one, the exiting thread also ends
 * the background thread, and waits until it is gone.
 *
 * A program that starts and joins threads many times a second would then spend most of its time
 * restarting the background thread, and faulting in memory that had just been released. In such a
 * program the background thread lingers for a few milliseconds, and exits by itself if no new
 * thread has appeared. */
#ifndef MTP_SUPPLY_BACKGROUND_H
#define MTP_SUPPLY_BACKGROUND_H

#include "base/os.h"
#include "base/wait.h"

/* The work of the background thread. Every caller must pass the same job. */
struct mtp_background_job {
    /* Whether the thread should be running now. */
    bool (*is_wanted)(void);
    /* Does one round of work. Returns the nanoseconds until the next round, or MTP_NO_TIMEOUT to
     * sleep until mtp_event_count_signal(). */
    uint64_t (*work)(void);
    /* Called, on any thread, when the program has become single-threaded. */
    void (*finish)(void);
};

/* Returns the number of the program's threads, but 2 in place of 1 while the background thread
 * lingers. */
size_t mtp_background_clients(void);

/* Starts or ends the thread, according to job->is_wanted(). Does nothing if another thread is still
 * doing the same at the deadline. If the thread cannot be started, a later call tries again.
 *
 * malloc() and free() must not call this, because pthread_create() takes locks of libc and of the
 * loader that their callers may hold. */
void mtp_background_update(const struct mtp_background_job *job, mtp_deadline deadline);
/* Ends the thread until the next update, even if it is wanted. Returns whether it was running. */
bool mtp_background_end(void);
/* If the program is single-threaded, ends any lingering. Unless the job still wants the background
 * thread, waits until that thread is gone. */
void mtp_background_stop_lingering(void);
bool mtp_background_is_running(void);

/* Resets the state in the child of a fork, which has no background thread. */
void mtp_background_after_fork(void);
/* Called when the process exits. The thread begins no more work, and is not waited for. */
void mtp_background_stop(void);

#endif
