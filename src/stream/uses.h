/* Use lists are for blocks that more than one queue, or a graph, has used.
 *
 * A live block's use list lists those uses. When the block is freed each use becomes a waiter in
 * its queue or graph pool, and whoever wakes the last waiter passes the block on. All the metadata
 * is taken while the block is live, when a failure can still be reported. */
#ifndef MTP_STREAM_USES_H
#define MTP_STREAM_USES_H

#include "stream/use_list.h"

/* Notes that a stream, or the graph that it is capturing, uses a live block. False for lack of
 * metadata. */
bool mtp_uses_add(struct mtp_queue *queue, const struct mtp_block *block);

/* Frees a block whose uses could not all be recorded: see stream/stranded.h. */
void mtp_uses_strand_block(struct mtp_queues *queues, const struct mtp_block *block);

/* A stream would take its own block again and again, and so never let a chunk be drained. With a
 * use list, a block in the window waits for its queue out of reach, and is then quarantined. */
static inline bool mtp_queue_may_help_drain(const struct mtp_queue *queue)
{
    return !mtp_queue_is_plain(queue) &&
           load_relaxed(&mtp_domain_heap(queue->queues->domain)->window_size) &&
           !queue->queues->streams_keep_blocks;
}

typedef void mtp_waiter_notice(struct mtp_queue *queue);

/* Frees a block that has uses, or whose queue is capturing or may help a drain. With `idle`, only
 * graphs count. False if it turns out that `queue` alone matters: the caller then frees it as
 * usual. `notice` is called for each other queue that has got a waiter. */
bool mtp_uses_free_block(struct mtp_queue *queue, const struct mtp_block *block, bool idle,
                         mtp_waiter_notice *notice);

#endif
