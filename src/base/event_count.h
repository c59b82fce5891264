/* The background thread sleeps until somebody rings. Ringing makes a system call only while it is
 * listening, so it can rest from frequent news by sleeping without that.
 *
 * A ringer moves the count on and then looks for a listener; the listener says that it is one and
 * then looks at the count. All four are sequentially consistent, so no ring is slept through. */
#ifndef MTP_BASE_EVENT_COUNT_H
#define MTP_BASE_EVENT_COUNT_H

#include "base/atomic.h"

void mtp_event_count_signal(void);

/* Read this before looking for news, and then listen with it. */
uint32_t mtp_event_count_read(void);
/* Returns once there has been a further ring, or after the time. */
void mtp_event_count_wait(uint32_t seen, uint64_t nanoseconds);

#endif
