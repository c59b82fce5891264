/* The event count on which the background thread sleeps. There is one for the process, with one
 * waiter. A signal makes a system call only while the thread is in mtp_event_count_wait(), so the
 * thread can make frequent signals cheap by sleeping in some other way for a while.
 *
 * A signaller increments the count and then checks for a waiter. The waiter sets its flag and then
 * checks the count. All four accesses are sequentially consistent, so no wake-up is lost. */
#ifndef MTP_BASE_EVENT_COUNT_H
#define MTP_BASE_EVENT_COUNT_H

#include "base/atomic.h"

void mtp_event_count_signal(void);

/* Returns the count. Read it before checking for work, and pass it to mtp_event_count_wait(). */
uint32_t mtp_event_count_read(void);
/* Sleeps until the count differs from `seen`, or for `nanoseconds` at most. */
void mtp_event_count_wait(uint32_t seen, uint64_t nanoseconds);

#endif
