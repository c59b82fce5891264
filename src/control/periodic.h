/* The files that the service thread rewrites at intervals: reports and profiles. */
#ifndef MTP_CONTROL_PERIODIC_H
#define MTP_CONTROL_PERIODIC_H

#include <stdint.h>

/* Saves the files that are due, and returns the nanoseconds until the next one is. Only one thread
 * at a time may call this. */
uint64_t mtp_save_due_files(void);

#endif
