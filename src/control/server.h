/* The control socket and its clients. One thread serves them all, and never waits for any: it reads
 * and writes only what is ready, and keeps each reply in memory from the kernel until it has gone.
 * A command that may wait for a device runs aside, on a thread of its own. */
#ifndef MTP_CONTROL_SERVER_H
#define MTP_CONTROL_SERVER_H

#include "base/files.h"

#include <mtpool/mtpool.h>

/* On failure the cause is noted. */
mtpool_status mtp_server_listen(struct mtp_fd *listener);

/* ---- For that thread. `listener` may be none, or have been closed. ---- */

/* Returns when there is something to serve, or after the time. */
void mtp_server_wait(const struct mtp_fd *listener, uint64_t nanoseconds);
void mtp_server_serve(const struct mtp_fd *listener);
/* Whether a command is running aside. Any thread may ask. */
bool mtp_server_is_busy(void);
/* While none is. Sends what replies it can at once, and ends every connection. */
void mtp_server_hang_up(void);

/* Closes a child's copies of the connections, which go on in the parent. */
void mtp_server_after_fork(void);

#endif
