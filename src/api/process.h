/* The library's handling of process events: loading, forking and exiting. */
#ifndef MTP_API_PROCESS_H
#define MTP_API_PROCESS_H

#include "base/process.h"
#include "base/wait.h"

/* Serializes the creation of the process-wide pools. */
extern struct mtp_lock mtp_first_use_lock;

/* Initializes the library on first use, or recovers its state in the child of a fork. */
void mtp_get_process_ready(void);

/* Every public call must call this before it takes a lock or holds an arena. A cache hit does
 * neither, and so can skip it. base/process.h explains how a fork is detected. */
static inline void mtp_notice_fork(void)
{
    if (unlikely(!mtp_process_is_ready()))
        mtp_get_process_ready();
}

#endif
