/* Tickets are for blocks that more than one lane, or a graph, has used.
 *
 * A live block's ticket lists those uses. When the block is freed each use becomes a waiter in its
 * lane or graph pool, and whoever wakes the last waiter passes the block on. All the metadata is
 * taken while the block is live, when a failure can still be reported. */
#ifndef MTP_STREAM_TICKET_H
#define MTP_STREAM_TICKET_H

#include "stream/lane.h"

struct mtp_ticket;

/* Notes that a stream, or the graph that it is capturing, uses a live block. False for lack of
 * metadata. */
bool mtp_ticket_add_use(struct mtp_lane *lane, const struct mtp_block *block);

/* Frees a block whose uses could not all be recorded: see stream/stranded.h. */
void mtp_ticket_strand_block(struct mtp_lanes *lanes, const struct mtp_block *block);

/* A stream would take its own block again and again, and so never let a chunk be drained. With a
 * ticket, a block in the window waits for its lane out of reach, and is then withheld. */
static inline bool mtp_ticket_may_help_drain(const struct mtp_lane *lane)
{
    return !mtp_lane_is_plain(lane) &&
           load_relaxed(&mtp_domain_heap(lane->lanes->domain)->window_size) &&
           !lane->lanes->streams_keep_blocks;
}

typedef void mtp_waiter_notice(struct mtp_lane *lane);

/* Frees a block that has uses, or whose lane is capturing or may help a drain. With `idle`, only
 * graphs count. False if it turns out that `lane` alone matters: the caller then frees it as usual.
 * `notice` is called for each other lane that has got a waiter. */
bool mtp_ticket_free_block(struct mtp_lane *lane, const struct mtp_block *block, bool idle,
                           mtp_waiter_notice *notice);

void mtp_waiters_wake(struct mtp_lanes *lanes, struct mtp_link *waiters);
/* Takes the blocks that wait only for a drain's sake out of a list of the lane's waiters, and frees
 * them on the lane as usual. False if there are none. */
bool mtp_waiters_recall(struct mtp_lane *lane, struct mtp_link **waiters);

/* Stands in for a fence on the whole device, where the back end has none: a ticket without a block,
 * with a waiter in every stream. NULL for lack of metadata. */
struct mtp_ticket *mtp_all_streams_wait_create(struct mtp_lanes *lanes);
bool mtp_all_streams_wait_is_over(struct mtp_ticket *ticket);
void mtp_ticket_drop(struct mtp_lanes *lanes, struct mtp_ticket *ticket);

#endif
