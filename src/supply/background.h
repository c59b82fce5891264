/* The process's one background thread: starting it and ending it. It knows nothing of pools.
 *
 * A program that has joined its threads may count on having only one, as unshare() and setns()
 * demand. So the program's thread that leaves only one behind also ends the background thread, and
 * waits until it is gone.
 *
 * A program that starts and joins threads many times a second would spend most of its time on that,
 * and on faulting in the memory that had just gone back. There the thread lingers for a few
 * milliseconds, and then leaves by itself if no new thread has come. */
#ifndef MTP_SUPPLY_BACKGROUND_H
#define MTP_SUPPLY_BACKGROUND_H

#include "base/os.h"
#include "base/wait.h"

#define MTP_UNTIL_RUNG MTP_NO_TIMEOUT

/* The process has one. */
struct mtp_background_job {
    bool (*is_wanted)(void);
    /* One round of work. Returns the nanoseconds until the next, or MTP_UNTIL_RUNG. */
    uint64_t (*work)(void);
    /* Called on any thread when the program is down to one. */
    void (*finish)(void);
};

/* The number of the program's threads, but 2 while the background thread lingers. */
size_t mtp_background_clients(void);

/* Starts or ends the thread, according to what the job wants now. It does nothing if another thread
 * is still doing the same at the deadline. A start that fails is tried again by a later call.
 *
 * pthread_create() takes locks of libc and of the loader, so malloc() and free() must not call
 * this: their callers may hold those locks. */
void mtp_background_update(const struct mtp_background_job *job, mtp_deadline deadline);
/* Ends it until the next update, whatever the job wants. False if it was not running. */
bool mtp_background_end(void);
/* If the program has one thread, makes sure that no background thread lingers or is leaving. */
void mtp_background_stop_lingering(void);
bool mtp_background_is_running(void);

void mtp_background_after_fork(void);
/* The process is exiting. The thread begins no more work, and nobody waits for it. */
void mtp_background_stop(void);

#endif
