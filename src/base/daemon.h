/* The library's own threads. They get none of the program's signals, and neither the real-time
 * policy nor the processor affinity of the thread that happens to start them. */
#ifndef MTP_BASE_DAEMON_H
#define MTP_BASE_DAEMON_H

#include <pthread.h>
#include <stdbool.h>

/* Notes how the process is scheduled before the program can change that. */
void mtp_daemons_prepare(void);

/* The thread is detached if `thread` is NULL. Returns 0 or an error number. */
int mtp_start_daemon(void *(*run)(void *), void *argument, pthread_t *thread);

/* Whether the calling thread is inside that call, for a wrapper of pthread_create(). */
bool mtp_is_starting_daemon(void);

/* libc runs the exit handlers on the last thread to end, and ours have a small stack and block all
 * signals. So one that may be the last calls this as it ends, to start an ordinary thread that
 * outlives it. */
void mtp_daemon_hand_over_exit(void);

#endif
