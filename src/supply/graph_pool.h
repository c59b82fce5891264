/* Graph pools hold the blocks that are allocated while a stream captures a graph. Each replay of
 * the graph uses the same addresses, even those of blocks that have been freed, so this memory must
 * be kept apart until the graph pool is destroyed.
 *
 * A graph pool keeps its memory in a private pool, whose chunks are blocks of the parent pool. The
 * program knows only the parent, which forwards each call about an address in such a chunk.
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
 * deferred free. When all the chunks have gone, the private pool is reused for the next graph pool
 * that is created. So a private pool lasts as long as its parent, and a stale pointer to it is safe
 * to follow. */
#ifndef MTP_SUPPLY_GRAPH_POOL_H
#define MTP_SUPPLY_GRAPH_POOL_H

#include "stream/graph.h"
#include "supply/request.h"

/* The back end of the private pool. Its context is the graph pool. */
extern const mtpool_backend mtp_graph_backend;

/* ---- Blocks ---- */

/* Allocates for a stream that is capturing. The request's source must be the parent's plain queue.
 * Returns a published span whose state is still free, or NULL after setting the thread's last
 * error. */
struct mtp_span *mtp_graph_alloc(struct mtp_capture *capture, struct mtp_request *request,
                                 const void *preferred);

/* Records that a stream uses a live block of a graph pool. Returns false for lack of metadata. */
bool mtp_graph_record_use(struct mtp_queue *queue, struct mtp_span *span);

/* Frees a block of a graph pool on `queue`. It cannot fail, and does not call the parent's back
 * end. It can wait only after the graph pool has been destroyed, and then only for a stalled holder
 * of a large arena, as an allocation would. */
void mtp_graph_free(struct mtp_queue *queue, struct mtp_span *span);

/* Returns the empty chunks of destroyed graph pools to the parent. The last free in a chunk
 * normally does that, but may have lacked the metadata. */
void mtp_graphs_release_destroyed(struct mtp_queues *queues);

/* ---- The caller of these functions holds the parent's control lock ---- */

/* Restarts and returns a destroyed graph pool that has no chunks left, or returns NULL. */
mtpool_graph_pool *mtp_graph_reuse(struct mtp_queues *queues);
/* Makes a graph pool usable. It must be new, or destroyed and without chunks. */
void mtp_graph_start(mtpool_graph_pool *graph);
/* Destroys a graph pool that has no open capture. Its live blocks stay valid until they are
 * freed. */
void mtp_graph_destroy(mtpool_graph_pool *graph);

/* Sends the stream's allocations to the graph pool. Returns false for lack of metadata. */
bool mtp_graph_begin_capture(mtpool_graph_pool *graph, struct mtp_queue *queue);
/* Ends the stream's capture, which must be open. */
void mtp_graph_end_capture(struct mtp_queue *queue);

#endif
