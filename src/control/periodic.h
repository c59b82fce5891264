/* The files that the service thread rewrites at intervals: reports and profiles. */
#ifndef MTP_CONTROL_PERIODIC_H
#define MTP_CONTROL_PERIODIC_H

#include <stdint.h>

/* For one thread at a time: saves those that are due. Returns the nanoseconds until the next is. */
uint64_t mtp_save_due_files(void);

#endif
