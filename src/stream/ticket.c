#include "stream/ticket.h"

#include "stream/graph.h"
#include "stream/stranded.h"

struct use {
    struct mtp_link link;
    struct mtp_ticket *ticket;
    unsigned tag;
    struct mtp_graph_ref graph; /* none unless the stream was capturing */
};

struct mtp_ticket {
    struct mtp_roster uses;

    /* From the free on. */
    _Atomic size_t holders; /* the waiters, and whoever is still handing them out */
    struct use own;         /* the waiter for the lane that frees the block */
    union mtp_word entry[MTP_TRACKED_WORDS];
    size_t size; /* 0 in a wait for all streams */
    unsigned size_class;
    bool then_deferred;
    bool is_for_drain;     /* and for no other reason */
    struct mtp_lane *lane; /* where the block goes in the end */
};

static struct use *use_of(struct mtp_link *link)
{
    return container_of(link, struct use, link);
}

static void destroy_use(struct mtp_lanes *lanes, struct use *use)
{
    if (use != &use->ticket->own)
        mtp_meta_free(lanes->store->meta, use, sizeof *use);
}

static void destroy_ticket(struct mtp_lanes *lanes, struct mtp_ticket *ticket)
{
    struct mtp_link *uses = mtp_roster_take_all(&ticket->uses);
    for (struct mtp_link *link; (link = mtp_list_pop(&uses));)
        destroy_use(lanes, use_of(link));
    mtp_meta_free(lanes->store->meta, ticket, sizeof *ticket);
}

/* ---- While the block is live ---- */

static struct mtp_ticket *ticket_for(struct mtp_lanes *lanes, const struct mtp_block *block)
{
    _Atomic(void *) *slot = mtp_block_uses(lanes->slabs, block);
    if (!slot)
        return NULL;
    void *ticket = load_acquire(slot); /* pairs with the swap below */
    if (!ticket) {
        struct mtp_ticket *fresh = mtp_meta_alloc(lanes->store->meta, sizeof *fresh);
        if (!fresh)
            return NULL;
        fresh->own.ticket = fresh;
        if (compare_swap(slot, &ticket, fresh))
            ticket = fresh;
        else
            destroy_ticket(lanes, fresh);
    }
    atomic_fetch_or(block->state, MTP_STATE_HAS_USES);
    return ticket;
}

bool mtp_ticket_add_use(struct mtp_lane *lane, const struct mtp_block *block)
{
    struct mtp_ticket *ticket = ticket_for(lane->lanes, block);
    if (!ticket)
        return false;
    const struct use wanted = {
        .ticket = ticket, .tag = load_relaxed(&lane->tag), .graph = mtp_graph_capturing(lane)};
    for (struct mtp_link *link = mtp_roster_first(&ticket->uses); link; link = link->next)
        if (use_of(link)->tag == wanted.tag && mtp_graph_is_same(use_of(link)->graph, wanted.graph))
            return true;

    struct use *use = mtp_meta_alloc_dirty(lane->lanes->store->meta, sizeof *use);
    if (!use)
        return false;
    *use = wanted;
    mtp_roster_add(&ticket->uses, &use->link);
    return true;
}

/* ---- Waiting ---- */

static void wait_in_lane(struct mtp_lane *lane, struct use *use)
{
    size_t size = use->ticket->size; /* the ticket may be gone right after the push */
    atomic_fetch_add(&use->ticket->holders, 1);
    mtp_inbox_push(&lane->waiters, &use->link);
    mtp_claimant_note_given(&lane->claims, size != 0, size);
}

static void wait_for_end_of_graph(struct mtp_lanes *lanes, struct use *use)
{
    struct mtp_ticket *ticket = use->ticket;
    atomic_fetch_add(&ticket->holders, 1);
    if (!mtp_graph_add_waiter(use->graph, &use->link)) {
        atomic_fetch_sub(&ticket->holders, 1);
        destroy_use(lanes, use);
    }
}

static void pass_on(struct mtp_lanes *lanes, struct mtp_ticket *ticket)
{
    sub_relaxed(&lanes->ticket_bytes, ticket->size);
    if (ticket->is_for_drain)
        sub_relaxed(&lanes->drain_tickets, 1);
    mtp_gauge_restore(
        &lanes->store->map.handed_out,
        mtp_gauge_shard_for_block(lanes->slabs, ticket->size_class, mtp_entry_span(ticket->entry)),
        ticket->size);
    mtp_lane_give(ticket->lane, ticket->size_class, ticket->entry, 1);
}

void mtp_ticket_drop(struct mtp_lanes *lanes, struct mtp_ticket *ticket)
{
    if (atomic_fetch_sub(&ticket->holders, 1) != 1)
        return;
    if (ticket->then_deferred) {
        ticket->then_deferred = false;
        wait_in_lane(&lanes->deferred, &ticket->own);
        return;
    }
    if (ticket->size)
        pass_on(lanes, ticket);
    destroy_ticket(lanes, ticket);
}

void mtp_waiters_wake(struct mtp_lanes *lanes, struct mtp_link *waiters)
{
    for (struct mtp_link *link; (link = mtp_list_pop(&waiters));) {
        struct mtp_ticket *ticket = use_of(link)->ticket;
        destroy_use(lanes, use_of(link));
        mtp_ticket_drop(lanes, ticket);
    }
}

bool mtp_waiters_recall(struct mtp_lane *lane, struct mtp_link **waiters)
{
    bool found = false;
    while (*waiters) {
        struct mtp_ticket *ticket = use_of(*waiters)->ticket;
        if (ticket->is_for_drain) {
            MTP_ASSERT(*waiters == &ticket->own.link);
            mtp_list_pop(waiters);
            ticket->lane = lane;
            mtp_ticket_drop(lane->lanes, ticket);
            found = true;
        } else {
            waiters = &(*waiters)->next;
        }
    }
    return found;
}

/* ---- Freeing ---- */

/* The lane that a use still has to wait in, beside `freeing`; NULL for none. */
static struct mtp_lane *other_lane(struct mtp_lane *freeing, const struct use *use, bool idle)
{
    struct mtp_lane *lane = mtp_lane_of_tag(freeing->lanes, use->tag);
    return idle || lane == freeing || mtp_lane_is_plain(lane) ? NULL : lane;
}

static bool is_used_by_graph(struct mtp_ticket *ticket)
{
    for (struct mtp_link *link = mtp_roster_first(&ticket->uses); link; link = link->next)
        if (use_of(link)->graph.graph)
            return true;
    return false;
}

static bool matters_beyond(struct mtp_lane *lane, struct mtp_ticket *ticket, bool idle)
{
    for (struct mtp_link *link = mtp_roster_first(&ticket->uses); link; link = link->next)
        if (use_of(link)->graph.graph || other_lane(lane, use_of(link), idle))
            return true;
    return false;
}

static void hand_out_waiters(struct mtp_lane *lane, struct mtp_ticket *ticket, bool idle,
                             mtp_waiter_notice *notice)
{
    struct mtp_link *uses = mtp_roster_take_all(&ticket->uses);
    for (struct mtp_link *link; (link = mtp_list_pop(&uses));) {
        struct use *use = use_of(link);
        struct mtp_lane *other = use->graph.graph ? NULL : other_lane(lane, use, idle);
        if (other) {
            wait_in_lane(other, use);
            notice(other);
        } else if (use->graph.graph) {
            wait_for_end_of_graph(lane->lanes, use);
        } else {
            destroy_use(lane->lanes, use);
        }
    }
}

static struct mtp_ticket *take_ticket(struct mtp_lanes *lanes, const struct mtp_block *block)
{
    if (!(load_relaxed(block->state) & MTP_STATE_HAS_USES))
        return NULL;
    return atomic_exchange(mtp_block_uses(lanes->slabs, block), NULL);
}

static void count_waiting(struct mtp_lanes *lanes, const struct mtp_block *block)
{
    mtp_gauge_subtract(&lanes->store->map.handed_out,
                       mtp_gauge_shard_for_block(lanes->slabs, block->size_class, block->span),
                       block->size);
}

void mtp_ticket_strand_block(struct mtp_lanes *lanes, const struct mtp_block *block)
{
    struct mtp_ticket *ticket = take_ticket(lanes, block);
    if (ticket)
        destroy_ticket(lanes, ticket);
    count_waiting(lanes, block);
    mtp_strand(lanes, block->state, block->size);
}

static bool helps_drain(const struct mtp_lane *lane, const struct mtp_block *block)
{
    return mtp_ticket_may_help_drain(lane) &&
           mtp_heap_window_has_span(mtp_heap_of(block->span), block->span);
}

bool mtp_ticket_free_block(struct mtp_lane *lane, const struct mtp_block *block, bool idle,
                           mtp_waiter_notice *notice)
{
    struct mtp_lanes *lanes = lane->lanes;
    if (atomic_load(&lane->capture) && !mtp_ticket_add_use(lane, block)) {
        mtp_ticket_strand_block(lanes, block);
        return true;
    }
    bool is_drained = helps_drain(lane, block) && ticket_for(lanes, block);
    struct mtp_ticket *ticket = take_ticket(lanes, block);
    if (!ticket)
        return false;
    bool matters = matters_beyond(lane, ticket, idle);
    store_relaxed(block->state, MTP_STATE_FREE);
    if (!matters && !is_drained) {
        destroy_ticket(lanes, ticket);
        return false;
    }

    /* When the graph pool is destroyed, its last replay may still be running on any stream. */
    ticket->then_deferred = is_used_by_graph(ticket);
    ticket->entry[0].block = (void *)block->address;
    ticket->entry[1].state = block->state;
    ticket->size = block->size;
    ticket->size_class = block->size_class;
    /* A stream's own order protects a block that goes back to it. */
    bool goes_back = mtp_lane_keeps_blocks(lane) && !ticket->then_deferred;
    ticket->lane = goes_back ? lane : &lanes->plain;
    ticket->is_for_drain = !matters;
    if (ticket->is_for_drain)
        add_relaxed(&lanes->drain_tickets, 1);
    add_relaxed(&lanes->ticket_bytes, block->size);
    count_waiting(lanes, block);
    store_relaxed(&ticket->holders, 1);
    /* A drain's ticket waits in this lane alone, even if a stale use's tag has a new owner. */
    if (matters)
        hand_out_waiters(lane, ticket, idle, notice);
    if (!goes_back && !mtp_lane_is_plain(lane))
        wait_in_lane(lane, &ticket->own);
    mtp_ticket_drop(lanes, ticket);
    return true;
}

/* ---- Waiting for all streams ---- */

struct mtp_ticket *mtp_all_streams_wait_create(struct mtp_lanes *lanes)
{
    struct mtp_ticket *ticket = mtp_meta_alloc(lanes->store->meta, sizeof *ticket);
    if (!ticket)
        return NULL;
    store_relaxed(&ticket->holders, 1);
    for (struct mtp_lane *lane = &lanes->deferred; (lane = mtp_lane_next(lanes, lane));) {
        if (atomic_load(&lane->life) == MTP_LANE_RETIRED)
            continue;
        struct use *use = mtp_meta_alloc(lanes->store->meta, sizeof *use);
        if (!use) {
            mtp_ticket_drop(lanes, ticket);
            return NULL;
        }
        use->ticket = ticket;
        wait_in_lane(lane, use);
    }
    return ticket;
}

bool mtp_all_streams_wait_is_over(struct mtp_ticket *ticket)
{
    return atomic_load(&ticket->holders) == 1;
}
