/* Helpers that the calls on streams share with the calls on graphs. */
#ifndef MTP_API_STREAMS_H
#define MTP_API_STREAMS_H

#include "pool/pool.h"

/* Checks a stream and, if it is valid, takes the control lock of its pool. */
mtpool_status mtp_lock_for_stream(struct mtp_queue *queue, const char *call);
/* Releases the control lock, and makes a failure the thread's last error. */
mtpool_status mtp_unlock_and_set_last_error(mtpool *pool, const char *call, mtpool_status status);

/* Stops all threads from caching blocks for a stream, and moves their cached blocks to its queue. A
 * failure notes its cause. */
mtpool_status mtp_stream_close_caches(struct mtp_queue *queue);
/* Undoes mtp_stream_close_caches(). */
void mtp_stream_allow_caches(struct mtp_queue *queue);

#endif
