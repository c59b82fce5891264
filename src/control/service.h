/* The thread that serves the control socket and rewrites reports and profiles. A process has one,
 * and one socket, for as long as any pool holds a service. By default none does. */
#ifndef MTP_CONTROL_SERVICE_H
#define MTP_CONTROL_SERVICE_H

#include <mtpool/mtpool.h>

/* A set of services is these bits. */
enum {
    MTP_SERVICE_THREAD = 1,
    MTP_SERVICE_SOCKET = 2 /* only together with the thread */
};

/* A failure holds nothing, and notes its cause. */
mtpool_status mtp_services_hold(unsigned services);
void mtp_services_release(unsigned services);

/* In a child: drops what is the parent's. */
void mtp_services_after_fork(void);
/* Then, where a thread may be started: gives the child its own. */
void mtp_services_resume(void);
/* The process is exiting. Waits briefly for the work in hand, and lets no more begin. */
void mtp_services_stop(void);

#endif
