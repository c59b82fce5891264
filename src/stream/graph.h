/* The part of graph pools that the stream layer needs.
 *
 * A graph replays the addresses that it captured, so a block that a capture has used must not be
 * reused elsewhere until the graph pool is destroyed. There are two kinds of such blocks:
 *
 *  - A block that was allocated during the capture comes from the graph pool's private pool. See
 *    supply/graph_pool.h.
 *  - Any other block stays in the parent pool. Once freed, it waits in the graph pool's `waiters`.
 *
 * A free takes no lock, so it can race with the destruction of the graph pool. Graph pools are
 * therefore type-stable. The free enters the `frees` grace period, and then checks that the graph
 * pool is alive. The destroying thread first marks the graph pool as dead, and then waits for
 * `frees`. So no waiter is added after the list has been emptied for the last time. */
#ifndef MTP_STREAM_GRAPH_H
#define MTP_STREAM_GRAPH_H

#include "stream/queue.h"

/* One stream's part in a capture. The streams of a capture are not ordered against each other, so a
 * block that one of them frees is reserved for it until they have all ended. */
struct mtp_capture {
    struct mtp_link link;
    mtpool_graph_pool *graph; /* never changes */
    struct mtp_owner owner;
};

struct mtpool_graph_pool {
    struct mtp_link link; /* in the parent's list */
    struct mtp_queues *queues;
    mtpool *private_pool;
    struct mtp_map *private_map;

    /* These are protected by the parent's control lock. */
    size_t open_captures;
    struct mtp_link *used_captures; /* since `open_captures` was last 0 */
    struct mtp_link *spare_captures;

    struct mtp_grace frees;
    _Atomic uint64_t generation; /* odd while the graph pool is alive */
    struct mtp_mpsc_stack waiters;

    /* Freed blocks of the private pool. A waiting block can serve later captures once the epoch
     * that its span names is done. A retired block is never reused. */
    struct mtp_mpsc_stack waiting_blocks;
    struct mtp_mpsc_stack retired_blocks;

    /* Set if another graph pool has used one of this pool's blocks, and there was no metadata to
     * record that use. */
    _Atomic bool has_unrecorded_use;
};

/* Refers to a graph pool, but not to a later one that has the same address. */
struct mtp_graph_ref {
    mtpool_graph_pool *graph; /* NULL for none */
    uint64_t generation;
};

static inline bool mtp_graph_is_same(struct mtp_graph_ref a, struct mtp_graph_ref b)
{
    return a.graph == b.graph && a.generation == b.generation;
}

static inline bool mtp_graph_is_alive(const mtpool_graph_pool *graph)
{
    return atomic_load(&graph->generation) % 2;
}

/* Walks all the graph pool records of a pool, including dead ones. Pass NULL to get the first; NULL
 * also marks the end. */
static inline mtpool_graph_pool *mtp_graph_next(struct mtp_queues *queues, mtpool_graph_pool *graph)
{
    struct mtp_link *link = graph ? graph->link.next : mtp_append_list_first(&queues->graphs);
    return link ? container_of(link, mtpool_graph_pool, link) : NULL;
}

/* Returns the graph pool that a stream is capturing into, or an empty reference. */
struct mtp_graph_ref mtp_graph_capturing(struct mtp_queue *queue);

/* Adds a waiter that is woken when the graph pool is destroyed. Returns false, and adds nothing, if
 * that has already happened. It never waits. */
bool mtp_graph_add_waiter(struct mtp_graph_ref ref, struct mtp_link *waiter);

/* Returns the graph pool that a block was allocated from, or NULL. */
static inline mtpool_graph_pool *mtp_graph_of_block(const struct mtp_block *block)
{
    return load_acquire(&block->span->graph); /* pairs with the stores in supply/graph_pool.c */
}

/* Like mtp_block_find(), but it also looks inside the chunks of graph pools. Either way
 * `block->chunk` is the chunk that the back end gave. */
bool mtp_queues_find_block(struct mtp_queues *queues, uintptr_t address, struct mtp_block *block);

#endif
