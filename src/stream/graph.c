/* Referring to graph pools without a lock, and finding the blocks inside them. */
#include "stream/graph.h"

struct mtp_graph_ref mtp_graph_capturing(struct mtp_queue *queue)
{
    struct mtp_capture *capture = atomic_load(&queue->capture);
    if (!capture)
        return (struct mtp_graph_ref){0};
    /* Round the generation down to an odd number. If the graph pool has just been destroyed, the
     * reference then names the destroyed pool, and matches no later generation. */
    uint64_t generation = (atomic_load(&capture->graph->generation) - 1) | 1;
    return (struct mtp_graph_ref){capture->graph, generation};
}

bool mtp_graph_add_waiter(struct mtp_graph_ref ref, struct mtp_link *waiter)
{
    MTP_ASSERT(ref.generation % 2);
    unsigned side = mtp_grace_enter(&ref.graph->frees);
    bool is_alive = atomic_load(&ref.graph->generation) == ref.generation;
    if (is_alive)
        mtp_mpsc_stack_push(&ref.graph->waiters, waiter);
    mtp_grace_leave(&ref.graph->frees, side);
    return is_alive;
}

bool mtp_queues_find_block(struct mtp_queues *queues, uintptr_t address, struct mtp_block *block)
{
    if (!mtp_block_find(&queues->store->map, address, block))
        return false;
    mtpool_graph_pool *graph = mtp_graph_of_block(block);
    if (!graph)
        return true;
    struct mtp_chunk *chunk = block->chunk;
    bool found = mtp_block_find(graph->private_map, address, block);
    block->chunk = chunk;
    return found;
}
