/* Graph pools. A span that a graph has used moves between three claimants, and never to the heap
 * at large until the graph pool ends:
 *
 *   a lane's capture_claims --its capture ends--> held --a first capture begins--> usable
 *
 * Only the stream that freed a span may reuse it within one capture, since the streams of a capture
 * are not ordered against each other.
 *
 * A free takes no lock, so its capture or graph pool may be ending. Graph pools are type-stable.
 * The free enters `frees` and then checks that neither has ended; whoever ends one says so and then
 * waits for `frees`. So no span arrives after its claimant has passed everything on. */
#ifndef MTP_STREAM_GRAPH_H
#define MTP_STREAM_GRAPH_H

#include "stream/lane.h"

struct mtpool_graph_pool {
    struct mtp_link link; /* while spare */
    struct mtp_lanes *lanes;

    /* Under the pool's control lock. */
    bool alive;
    size_t captures;

    struct mtp_grace frees;
    _Atomic uint64_t generation; /* moves on when the graph pool ends */
    struct mtp_inbox waiters;    /* for that end */
    struct mtp_claimant held;
    struct mtp_claimant usable;
};

/* Names a graph pool in a way that outlasts it. */
struct mtp_graph_ref {
    mtpool_graph_pool *graph; /* NULL for none */
    uint64_t generation;
};

static inline bool mtp_graph_is_same(struct mtp_graph_ref a, struct mtp_graph_ref b)
{
    return a.graph == b.graph && a.generation == b.generation;
}

struct mtp_graph_ref mtp_graph_capturing(struct mtp_lane *lane);

/* ---- For frees; these never wait ---- */

/* Takes a published span. If the graph pool has ended, that is a deferred free. */
void mtp_graph_give(struct mtp_graph_ref ref, struct mtp_span *span);
/* False if the capture has just ended. */
bool mtp_graph_give_to_capture(struct mtp_lane *lane, struct mtp_span *span);
/* False if the graph pool has ended. */
bool mtp_graph_add_waiter(struct mtp_graph_ref ref, struct mtp_link *waiter);

/* ---- Under the pool's control lock ---- */

/* NULL for lack of metadata. */
mtpool_graph_pool *mtp_graph_create(struct mtp_lanes *lanes);
/* No capture may be open on it. Returns the waiters for the caller to wake. */
struct mtp_link *mtp_graph_end(mtpool_graph_pool *graph);

void mtp_graph_begin_capture(mtpool_graph_pool *graph, struct mtp_lane *lane);
void mtp_graph_end_capture(struct mtp_lane *lane);

#endif
