/* Starts the library's own threads ("daemons"). They block all signals, and inherit neither the
 * real-time policy nor the processor affinity of the thread that happens to start them. */
#ifndef MTP_BASE_DAEMON_H
#define MTP_BASE_DAEMON_H

#include <pthread.h>
#include <stdbool.h>

/* Records how the process is scheduled. Call it at load time, before the program can change
 * that. */
void mtp_daemons_prepare(void);

/* Starts a thread, which is detached if `thread` is NULL. Returns 0 or an error number. */
int mtp_start_daemon(void *(*run)(void *), void *argument, pthread_t *thread);

/* Whether the calling thread is creating a daemon. A wrapper of pthread_create() uses this to tell
 * our threads from the program's. */
bool mtp_is_starting_daemon(void);

/* libc runs the exit handlers on the last thread to end, but a daemon has a small stack and blocks
 * all signals. A daemon that may be the last thread therefore calls this just before it ends. It
 * starts an ordinary thread that outlives the daemon, and on which the handlers can run. */
void mtp_daemon_hand_over_exit(void);

#endif
