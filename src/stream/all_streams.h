/* A substitute for a fence on the whole device, for back ends that have none. It is a use list
 * without a block, which has a waiter in the queue of every stream. */
#ifndef MTP_STREAM_ALL_STREAMS_H
#define MTP_STREAM_ALL_STREAMS_H

#include "stream/use_list.h"

/* Starts a wait for the work that is now queued on all streams. Returns NULL if metadata runs out.
 * The caller holds one reference to the result, and drops it with mtp_use_list_unref(). */
struct mtp_use_list *mtp_all_streams_wait_create(struct mtp_queues *queues);
/* Whether every waiter has been woken, so that only the caller's reference is left. */
bool mtp_all_streams_wait_is_over(struct mtp_use_list *use_list);

#endif
