/* The service thread, which serves the control socket and periodically rewrites reports and
 * profiles. The thread and the socket are the two "services". The process has at most one of each,
 * and each has a count of the pools that hold it. By default no pool does.
 *
 * The thread starts when a pool is created or configured with `control`, with `report`, or with a
 * profile file and `profile_interval` (api/observers.c). Only `control` needs the socket. The child
 * of a fork starts its own thread from the fork handler.
 *
 * The thread ends once no pool holds it, or once all the program's threads have ended, but not
 * while the server is busy with a command. It checks this after each sleep, which lasts 200 ms at
 * most. exit() does not end the thread, and only keeps it from starting more work. */
#ifndef MTP_CONTROL_SERVICE_H
#define MTP_CONTROL_SERVICE_H

#include <mtpool/mtpool.h>

/* A set of services is a mask of these bits. */
enum {
    MTP_SERVICE_THREAD = 1,
    MTP_SERVICE_SOCKET = 2 /* only together with the thread */
};

/* Takes a reference to each service, and starts it if necessary. A failure holds nothing, and notes
 * its cause. */
mtpool_status mtp_services_hold(unsigned services);
/* Drops those references. The socket closes with its last reference, and the thread exits soon
 * after its own last reference is gone. */
void mtp_services_release(unsigned services);

/* In the child of a fork, forgets the parent's thread and closes the parent's sockets. */
void mtp_services_after_fork(void);
/* Gives the child its own thread and socket. Call this only where it is safe to start a thread. */
void mtp_services_resume(void);
/* Called at exit. Waits briefly for work in progress, and prevents any more from starting. */
void mtp_services_stop(void);

#endif
