#include "stream/graph.h"

struct mtp_graph_ref mtp_graph_capturing(struct mtp_lane *lane)
{
    struct mtp_capture *capture = atomic_load(&lane->capture);
    if (!capture)
        return (struct mtp_graph_ref){0};
    /* If the graph pool has been destroyed just now, this names the life that has ended. */
    uint64_t generation = (atomic_load(&capture->graph->generation) - 1) | 1;
    return (struct mtp_graph_ref){capture->graph, generation};
}

bool mtp_graph_add_waiter(struct mtp_graph_ref ref, struct mtp_link *waiter)
{
    unsigned side = mtp_grace_enter(&ref.graph->frees);
    bool is_alive = atomic_load(&ref.graph->generation) == ref.generation;
    if (is_alive)
        mtp_inbox_push(&ref.graph->waiters, waiter);
    mtp_grace_leave(&ref.graph->frees, side);
    return is_alive;
}

bool mtp_lanes_find_block(struct mtp_lanes *lanes, uintptr_t address, struct mtp_block *block)
{
    if (!mtp_block_find(&lanes->store->map, address, block))
        return false;
    mtpool_graph_pool *graph = mtp_graph_of_block(block);
    if (!graph)
        return true;
    struct mtp_chunk *chunk = block->chunk;
    bool found = mtp_block_find(graph->private_map, address, block);
    block->chunk = chunk;
    return found;
}
