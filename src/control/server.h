/* The control socket and its clients. The service thread serves all clients and never blocks on any
 * of them: it reads and writes only what is ready, and buffers each reply in memory that it maps
 * from the kernel. A command that may wait for a device runs on a worker thread of its own. */
#ifndef MTP_CONTROL_SERVER_H
#define MTP_CONTROL_SERVER_H

#include "base/files.h"

#include <mtpool/mtpool.h>

/* Creates the process's listening socket. A failure notes its cause. */
mtpool_status mtp_server_listen(struct mtp_fd *listener);

/* ---- For the service thread. `listener` may be unset, or closed by the program. ---- */

/* Waits until a socket is ready or the time has passed. */
void mtp_server_wait(const struct mtp_fd *listener, uint64_t nanoseconds);
/* Accepts at most one new client, and then reads from or writes to every client that is ready. */
void mtp_server_serve(const struct mtp_fd *listener);
/* Returns whether a worker thread is running a command. Any thread may call this. */
bool mtp_server_is_busy(void);
/* Sends whatever replies can be sent without blocking, and closes every connection. No worker
 * thread may be running a command. */
void mtp_server_hang_up(void);

/* In the child of a fork, closes the inherited connections, which the parent continues to serve. */
void mtp_server_after_fork(void);

#endif
