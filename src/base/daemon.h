/* The library's own threads. */
#ifndef MTP_BASE_DAEMON_H
#define MTP_BASE_DAEMON_H

/* A detached thread that gets none of the program's signals. Returns 0 or an error number. */
int mtp_start_daemon(void *(*run)(void *), void *argument);

#endif
