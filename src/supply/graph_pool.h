/* The memory of a graph pool is a private pool, whose chunks are blocks of the parent pool. The
 * program knows only the parent, which passes on each call about an address in such a chunk.
 *
 * The private pool has no streams of its own. A block's state holds the tag of the parent's stream,
 * and a freed block becomes available again as follows:
 *
 *   freed by the only stream that has used it, in the capture that allocated it:
 *       to that stream at once, and to all when the last stream has ended the capture
 *   used by another graph pool's capture, above direct_above, or memory that the CPU can write:
 *       never
 *   freed later, by the only stream that has used it:
 *       to the first capture that begins after that stream has finished its earlier work
 *   any other:
 *       to the first capture that begins after the device has finished its earlier work
 *
 * Once the graph pool is destroyed, each chunk goes back to the parent as soon as it is empty, by a
 * deferred free. When all have gone, the private pool serves the next graph pool that is created.
 * So it lasts as long as its parent, and a stale pointer to it is safe to follow. */
#ifndef MTP_SUPPLY_GRAPH_POOL_H
#define MTP_SUPPLY_GRAPH_POOL_H

#include "stream/graph.h"
#include "supply/request.h"

/* For the private pool, with the graph pool as its context. */
extern const mtpool_backend mtp_graph_backend;

/* ---- Blocks ---- */

/* Allocates for a stream that is capturing. The request must name the parent's plain queue. It
 * gives a published span whose state is still free, or NULL after reporting the failure. */
struct mtp_span *mtp_graph_alloc(struct mtp_capture *capture, struct mtp_request *request,
                                 const void *preferred);

/* Notes that a stream uses a live block of a graph pool. False for lack of metadata. */
bool mtp_graph_record_use(struct mtp_queue *queue, struct mtp_span *span);

/* It cannot fail, and makes no call to the parent's back end. It waits only where an allocation
 * would, for a stalled holder of a large arena, and only once the graph pool is destroyed. */
void mtp_graph_free(struct mtp_queue *queue, struct mtp_span *span);

/* Returns the empty chunks of destroyed graph pools. Their last free does that too, but may have
 * lacked the metadata. */
void mtp_graphs_release_destroyed(struct mtp_queues *queues);

/* ---- Under the parent's control lock ---- */

/* Brings a destroyed graph pool to life again, or gives NULL if none is empty. */
mtpool_graph_pool *mtp_graph_reuse(struct mtp_queues *queues);
/* For one that is new or empty. */
void mtp_graph_start(mtpool_graph_pool *graph);
/* No capture may be open on it. */
void mtp_graph_destroy(mtpool_graph_pool *graph);

/* False for lack of metadata. */
bool mtp_graph_begin_capture(mtpool_graph_pool *graph, struct mtp_queue *queue);
void mtp_graph_end_capture(struct mtp_queue *queue);

#endif
