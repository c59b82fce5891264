/* A wait for all streams. */
#ifndef MTP_STREAM_ALL_STREAMS_H
#define MTP_STREAM_ALL_STREAMS_H

#include "stream/use_list.h"

/* Stands in for a fence on the whole device, where the back end has none: a use list without a
 * block, with a waiter in every stream. NULL for lack of metadata. */
struct mtp_use_list *mtp_all_streams_wait_create(struct mtp_queues *queues);
bool mtp_all_streams_wait_is_over(struct mtp_use_list *use_list);

#endif
