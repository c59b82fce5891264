#include "stream/graph.h"

struct mtp_graph_ref mtp_graph_capturing(struct mtp_lane *lane)
{
    mtpool_graph_pool *graph = atomic_load(&lane->capture);
    return (struct mtp_graph_ref){graph, graph ? atomic_load(&graph->generation) : 0};
}

/* False, having left again, if the graph pool has ended. */
static bool enter(struct mtp_graph_ref ref, unsigned *side)
{
    *side = mtp_grace_enter(&ref.graph->frees);
    if (atomic_load(&ref.graph->generation) == ref.generation)
        return true;
    mtp_grace_leave(&ref.graph->frees, *side);
    return false;
}

static void give(struct mtp_lanes *lanes, struct mtp_span *span, struct mtp_claimant *claimant)
{
    mtp_block_unpublish(lanes->slabs->map, span);
    mtp_heap_give(mtp_heap_of(span), span, claimant);
}

void mtp_graph_give(struct mtp_graph_ref ref, struct mtp_span *span)
{
    struct mtp_lanes *lanes = ref.graph->lanes;
    unsigned side;
    if (!enter(ref, &side)) {
        mtp_lane_give_span(&lanes->deferred, span);
        return;
    }
    give(lanes, span, &ref.graph->held);
    mtp_grace_leave(&ref.graph->frees, side);
}

bool mtp_graph_give_to_capture(struct mtp_lane *lane, struct mtp_span *span)
{
    struct mtp_graph_ref ref = mtp_graph_capturing(lane);
    unsigned side;
    if (!ref.graph || !enter(ref, &side))
        return false;
    bool still_open = atomic_load(&lane->capture) == ref.graph;
    if (still_open)
        give(lane->lanes, span, &lane->capture_claims);
    mtp_grace_leave(&ref.graph->frees, side);
    return still_open;
}

bool mtp_graph_add_waiter(struct mtp_graph_ref ref, struct mtp_link *waiter)
{
    unsigned side;
    if (!enter(ref, &side))
        return false;
    mtp_inbox_push(&ref.graph->waiters, waiter);
    mtp_grace_leave(&ref.graph->frees, side);
    return true;
}

static void bequeath(struct mtp_lanes *lanes, struct mtp_claimant *from, struct mtp_claimant *to)
{
    atomic_store(&from->heir, to);
    mtp_domain_finish_epoch(lanes->domain, from, mtp_claimant_close_epoch(from));
}

mtpool_graph_pool *mtp_graph_create(struct mtp_lanes *lanes)
{
    struct mtp_link *spare = mtp_list_pop(&lanes->spare_graphs);
    mtpool_graph_pool *graph = spare ? container_of(spare, mtpool_graph_pool, link)
                                     : mtp_meta_alloc(lanes->store->meta, sizeof *graph);
    if (!graph)
        return NULL;
    if (!spare) {
        graph->lanes = lanes;
        graph->held.reuses = graph->usable.reuses = true;
    }
    graph->alive = true;
    atomic_fetch_add(&lanes->live_graphs, 1);
    return graph;
}

struct mtp_link *mtp_graph_end(mtpool_graph_pool *graph)
{
    struct mtp_lanes *lanes = graph->lanes;
    graph->alive = false;
    atomic_fetch_add(&graph->generation, 1);
    mtp_grace_await(&graph->frees, MTP_NEVER);
    bequeath(lanes, &graph->held, &lanes->deferred.claims);
    bequeath(lanes, &graph->usable, &lanes->deferred.claims);
    mtp_list_push(&lanes->spare_graphs, &graph->link);
    atomic_fetch_sub(&lanes->live_graphs, 1);
    return mtp_inbox_take_all(&graph->waiters);
}

void mtp_graph_begin_capture(mtpool_graph_pool *graph, struct mtp_lane *lane)
{
    if (graph->captures++ == 0)
        bequeath(graph->lanes, &graph->held, &graph->usable);
    mtp_lock_until(&lane->lock, MTP_NEVER); /* waits out a fence being recorded */
    atomic_store(&lane->capture_serial, ++graph->lanes->last_serial);
    atomic_store(&lane->capture, graph);
    mtp_unlock(&lane->lock);
}

void mtp_graph_end_capture(struct mtp_lane *lane)
{
    mtp_lock_until(&lane->lock, MTP_NEVER);
    mtpool_graph_pool *graph = atomic_exchange(&lane->capture, NULL);
    mtp_unlock(&lane->lock);
    mtp_grace_await(&graph->frees, MTP_NEVER);
    bequeath(graph->lanes, &lane->capture_claims, &graph->held);
    graph->captures--;
}
