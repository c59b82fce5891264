/* The service thread, which serves the control socket and periodically rewrites reports and
 * profiles. The thread and the socket are shared by the process and reference-counted: each exists
 * while some pool holds that service. By default no pool does. */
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
