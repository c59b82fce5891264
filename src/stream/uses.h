/* Recording that a block is used by further streams or by a graph, and freeing such a block.
 *
 * The uses are kept in the block's use list (use_list.h). Their metadata is allocated while the
 * block is live, when a failure can still be reported to the program. */
#ifndef MTP_STREAM_USES_H
#define MTP_STREAM_USES_H

#include "stream/use_list.h"

/* Records that a stream, or the graph that it is capturing, uses a live block. Returns false if
 * metadata runs out. */
bool mtp_uses_add(struct mtp_queue *queue, const struct mtp_block *block);

/* Frees a block whose uses could not all be recorded: see stream/stranded.h. */
void mtp_uses_strand_block(struct mtp_queues *queues, const struct mtp_block *block);

/* Whether a free on this queue must check if the block lies in the window of a drain. A stream
 * would otherwise reuse its own block again and again, and the chunk would never become empty. Such
 * a block is given a use list, which keeps it out of the stream's reach until the stream's fence
 * has finished. The block is then quarantined. */
static inline bool mtp_queue_may_help_drain(const struct mtp_queue *queue)
{
    return !mtp_queue_is_plain(queue) &&
           load_relaxed(&mtp_domain_heap(queue->queues->domain)->window_size) &&
           !queue->queues->streams_keep_blocks;
}

typedef void mtp_waiter_callback(struct mtp_queue *queue);

/* Frees a block that has a use list, or whose queue is capturing or may help a drain. `idle` says
 * that no stream is still using the block, so that only uses by graphs count. `on_waiter` is called
 * for each other queue that gets a waiter, and may be NULL with `idle`.
 *
 * Returns false if the block turns out to depend on `queue` alone. The caller must then free it in
 * the ordinary way. */
bool mtp_uses_free_block(struct mtp_queue *queue, const struct mtp_block *block, bool idle,
                         mtp_waiter_callback *on_waiter);

#endif
