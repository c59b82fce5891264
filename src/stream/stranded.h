/* Recovering stranded blocks.
 *
 * A free must not fail, but queueing a block behind a fence can need metadata. If there is none,
 * mtp_strand() only marks the block as stranded in its state. The next wait for the whole device
 * searches the heaps for such marks, and the blocks that it found before waiting are safe to free
 * afterwards. */
#ifndef MTP_STREAM_STRANDED_H
#define MTP_STREAM_STRANDED_H

#include "stream/queue.h"

/* Call this before waiting for the device, to note which blocks are stranded. It returns false if
 * there are none, if a graph pool exists, or if another thread is recovering them. If it returns
 * true, the caller must call mtp_stranded_end_recovery() after the wait. */
bool mtp_stranded_begin_recovery(struct mtp_queues *queues);
/* Frees the noted blocks if the wait succeeded, and ends the recovery. */
void mtp_stranded_end_recovery(struct mtp_queues *queues, bool device_was_idle);

#endif
