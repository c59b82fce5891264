/* A free must not fail, yet queueing a block behind a fence can need metadata. When there is none,
 * the block is only marked in its state. The next wait for the whole device looks for such marks:
 * those that it saw before the wait are free after it. */
#ifndef MTP_STREAM_STRANDED_H
#define MTP_STREAM_STRANDED_H

#include "stream/queue.h"

/* Before the wait. If it answers true, call mtp_stranded_end_recovery() afterwards. */
bool mtp_stranded_begin_recovery(struct mtp_queues *queues);
void mtp_stranded_end_recovery(struct mtp_queues *queues, bool device_was_idle);

#endif
