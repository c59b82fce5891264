/* Loading, forking and exiting. */
#ifndef MTP_API_PROCESS_H
#define MTP_API_PROCESS_H

#include "base/process.h"
#include "base/wait.h"

/* For making the process-wide pools. */
extern struct mtp_lock mtp_first_use_lock;

void mtp_get_process_ready(void);

/* A public call does this before it takes any lock or hold, which a cache hit never does: see
 * base/process.h. */
static inline void mtp_notice_fork(void)
{
    if (unlikely(!mtp_process_is_ready()))
        mtp_get_process_ready();
}

#endif
