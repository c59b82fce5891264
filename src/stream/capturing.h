/* Synchronizing or fencing a whole device would invalidate a graph capture that is in progress. A
 * capture that the program has declared keeps the capture gate closed. Other captures can be found
 * only by asking the back end about each stream. */
#ifndef MTP_STREAM_CAPTURING_H
#define MTP_STREAM_CAPTURING_H

#include "stream/queue.h"

/* Asks the back end whether any known stream is capturing. It waits for no other thread. */
bool mtp_queues_any_capturing(struct mtp_queues *queues);

/* Returns false if a capture is open, whether declared or not. Otherwise no declared capture can
 * begin until the caller has called mtp_queues_allow_captures(). */
bool mtp_queues_hold_off_captures(struct mtp_queues *queues);
void mtp_queues_allow_captures(struct mtp_queues *queues);

/* Notes that an open capture forbids waiting for the device, and returns MTPOOL_NOT_READY. */
mtpool_status mtp_refuse_during_capture(void);

#endif
