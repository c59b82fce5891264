#include "stream/lane.h"

#include "base/error.h"
#include "stream/stranded.h"

void mtp_lanes_init(struct mtp_lanes *lanes, struct mtp_store *store, struct mtp_domain *domain)
{
    lanes->store = store;
    lanes->domain = domain;
    lanes->slabs = &domain->slabs;
    lanes->last_tag = MTP_TAG_PLAIN;
    lanes->plain.lanes = lanes->deferred.lanes = lanes;
    lanes->plain.claims.reuses = true;
    lanes->deferred.claims.counts_backlog = lanes->deferred.is_unnamed = true;
    store_relaxed(&lanes->plain.tag, MTP_TAG_PLAIN);
    store_relaxed(&lanes->plain.cacheable, true);
    store_relaxed(&lanes->plain.life, MTP_LANE_ATTACHED);
    store_relaxed(&lanes->deferred.life, MTP_LANE_ATTACHED);
}

struct mtp_lane *mtp_lane_next(struct mtp_lanes *lanes, struct mtp_lane *lane)
{
    if (!lane)
        return &lanes->deferred;
    struct mtp_link *link =
        lane == &lanes->deferred ? mtp_roster_first(&lanes->streams) : lane->link.next;
    return link ? container_of(link, struct mtp_lane, link) : NULL;
}

/* ---- Attaching ---- */

uint64_t mtp_thread_serial(void)
{
    static _Atomic uint64_t last;
    static MTP_THREAD_LOCAL uint64_t own;
    return own ? own : (own = add_relaxed(&last, 1) + 1);
}

/* Tags go round, so that a block which outlives its stream seldom meets the tag's next owner. */
static mtpool_status choose_tag(struct mtp_lanes *lanes)
{
    _Atomic(struct mtp_lane *) *by_tag = load_relaxed(&lanes->by_tag);
    if (!by_tag) {
        by_tag = mtp_meta_alloc_sparse(lanes->store->meta, (MTP_TAG_LAST + 1) * sizeof *by_tag);
        if (!by_tag)
            return MTPOOL_OUT_OF_MEMORY;
        store_release(&lanes->by_tag, by_tag); /* pairs with the load in mtp_lane_of_tag() */
    }
    for (unsigned tries = 0; tries < MTP_TAG_LAST; tries++) {
        lanes->last_tag = lanes->last_tag < MTP_TAG_LAST ? lanes->last_tag + 1 : MTP_TAG_PLAIN + 1;
        /* Pairs with the store in mtp_lane_retire(). */
        if (!load_acquire(&by_tag[lanes->last_tag]))
            return MTPOOL_OK;
    }
    return mtp_note_cause(MTPOOL_LIMIT_EXCEEDED, "a pool has at most %d streams at a time",
                          MTP_TAG_LAST - MTP_TAG_PLAIN);
}

static struct mtp_lane *find_retired_lane(struct mtp_lanes *lanes, bool is_unnamed)
{
    for (struct mtp_lane *lane = &lanes->deferred; (lane = mtp_lane_next(lanes, lane));)
        if (atomic_load(&lane->life) == MTP_LANE_RETIRED && lane->is_unnamed == is_unnamed)
            return lane;

    struct mtp_lane *lane = mtp_meta_alloc(lanes->store->meta, sizeof *lane);
    if (lane) {
        lane->lanes = lanes;
        lane->is_unnamed = is_unnamed;
        /* The CPU writes at once, so stream order protects nothing that it can reach. */
        lane->claims.reuses = !(lanes->store->backend.flags & MTPOOL_BACKEND_CPU_ACCESS);
        lane->claims.counts_backlog =
            !lane->claims.reuses || (!mtp_lane_can_fence(lane) && !lanes->streams_keep_blocks);
        mtp_roster_add(&lanes->streams, &lane->link);
    }
    return lane;
}

mtpool_status mtp_lane_open(struct mtp_lanes *lanes, void *native, bool is_unnamed,
                            struct mtp_lane **opened)
{
    mtpool_status status = choose_tag(lanes);
    if (status != MTPOOL_OK)
        return status;
    struct mtp_lane *lane = find_retired_lane(lanes, is_unnamed);
    if (!lane)
        return MTPOOL_OUT_OF_MEMORY;

    mtp_lock_until(&lane->lock, MTP_NEVER);
    atomic_store(&lane->native, native);
    atomic_store(&lane->is_weak, false);
    atomic_store(&lane->thread, 0);
    atomic_store(&lane->watches_context, false);
    lane->attachments = 1;
    atomic_store(&lane->tag, (uint16_t)lanes->last_tag);
    atomic_store(&lane->serial, ++lanes->last_serial);
    atomic_store(&lane->life, MTP_LANE_ATTACHED);
    atomic_store(&lane->cacheable, lane->claims.reuses);
    mtp_unlock(&lane->lock);
    /* Pairs with the load in mtp_lane_of_tag(). */
    store_release(&load_relaxed(&lanes->by_tag)[lanes->last_tag], lane);
    *opened = lane;
    return MTPOOL_OK;
}

void mtp_lane_retire(struct mtp_lane *lane)
{
    /* The load and the store pair with those in choose_tag(), which may then reuse the tag. */
    store_release(&load_acquire(&lane->lanes->by_tag)[load_relaxed(&lane->tag)], NULL);
    atomic_store(&lane->life, MTP_LANE_RETIRED);
}

/* ---- Free blocks ---- */

/* For after a push to a stream's depot. `blocks` are those that were not in it before. */
static void note_shelved(struct mtp_lane *lane, unsigned size_class, size_t blocks)
{
    /* Orders the push before the look at `unfenced`; pairs with the store in take_frees(). */
    ck_pr_fence_atomic_load();
    mtp_claimant_note_given(&lane->claims, blocks, blocks * mtp_class_size(size_class));
}

/* Any amount may wait for a stalled stream, so that does not count as handed out. */
static void count_waiting(struct mtp_slabs *slabs, const struct mtp_shard *own, unsigned size_class,
                          size_t blocks)
{
    mtp_gauge_subtract(&slabs->map->handed_out, own->group, blocks * mtp_class_size(size_class));
}

static void count_no_longer_waiting(struct mtp_slabs *slabs, unsigned size_class, size_t blocks)
{
    mtp_gauge_add(&slabs->map->handed_out, mtp_shard_here(slabs)->group,
                  blocks * mtp_class_size(size_class));
}

static inline size_t note_taken(struct mtp_lane *lane, size_t taken)
{
    if (taken)
        mtp_traffic_note_move(&lane->lanes->store->traffic);
    return taken;
}

static MTP_NOINLINE size_t take_from_stream(struct mtp_lane *lane, unsigned size_class,
                                            union mtp_word *entries, size_t wanted)
{
    struct mtp_slabs *slabs = lane->lanes->slabs;
    size_t taken =
        mtp_depot_take(&lane->depot, slabs, &lane->depot.shelves[size_class], entries, wanted);
    if (!taken)
        return 0;
    /* An epoch may have closed while the rest of the magazine was in our hands. */
    note_shelved(lane, size_class, 0);
    count_no_longer_waiting(slabs, size_class, taken);
    return taken;
}

size_t mtp_lane_take(struct mtp_lane *lane, unsigned size_class, union mtp_word *entries,
                     size_t wanted, enum mtp_effort effort)
{
    size_t taken =
        mtp_lane_is_plain(lane) ? 0 : take_from_stream(lane, size_class, entries, wanted);
    if (!taken)
        taken = mtp_trade_take(lane->lanes->slabs, size_class, entries, wanted, effort);
    return note_taken(lane, taken);
}

size_t mtp_lane_take_fresh(struct mtp_lane *lane, unsigned size_class, struct mtp_span *span,
                           union mtp_word *entries, size_t wanted)
{
    struct mtp_slabs *slabs = lane->lanes->slabs;
    if (!span->claimant)
        return note_taken(lane, mtp_slabs_take_fresh(slabs, size_class, span, entries, wanted));

    /* The stream's work may still touch the span, so none of it may be left for others. */
    size_t blocks = mtp_slab_blocks(size_class);
    struct mtp_shard *own = mtp_shard_here(slabs);
    struct mtp_magazine *magazine = mtp_magazine_create(slabs, own, size_class, blocks);
    if (!magazine)
        return 0;
    size_t waiting = subtract_or_zero(blocks, wanted);
    count_waiting(slabs, own, size_class, waiting); /* first, or the slab could set a record */
    if (!mtp_slabs_take_fresh(slabs, size_class, span, magazine->entries, blocks)) {
        count_no_longer_waiting(slabs, size_class, waiting);
        mtp_magazine_destroy(magazine);
        return 0;
    }
    size_t taken = mtp_depot_unload(&lane->depot, slabs, magazine, entries, wanted);
    note_shelved(lane, size_class, 0);
    return note_taken(lane, taken);
}

bool mtp_lane_take_block(struct mtp_lane *lane, const struct mtp_block *block)
{
    struct mtp_slabs *slabs = lane->lanes->slabs;
    bool found;
    if (mtp_lane_is_plain(lane)) {
        found = mtp_trade_take_block(slabs, block);
    } else {
        found = mtp_depot_take_block(&lane->depot, slabs, block);
        note_shelved(lane, block->size_class, 0);
        count_no_longer_waiting(slabs, block->size_class, found);
    }
    mtp_traffic_note_move(&lane->lanes->store->traffic);
    return found;
}

static MTP_NOINLINE void give_to_stream(struct mtp_lane *lane, unsigned size_class,
                                        const union mtp_word *entries, size_t count)
{
    struct mtp_slabs *slabs = lane->lanes->slabs;
    struct mtp_shard *own = mtp_shard_here(slabs);
    count_waiting(slabs, own, size_class, count);
    if (mtp_depot_put(&lane->depot, slabs, own, size_class, entries, count)) {
        note_shelved(lane, size_class, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        mtp_strand(lane->lanes, entries[i * MTP_TRACKED_WORDS + 1].state,
                   mtp_class_size(size_class));
}

static MTP_NOINLINE void give_spans(struct mtp_lane *lane, const union mtp_word *entries,
                                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        mtp_lane_give_span(lane, mtp_entry_span(entries + i * MTP_TRACKED_WORDS));
}

void mtp_lane_give(struct mtp_lane *lane, unsigned size_class, union mtp_word *entries,
                   size_t count)
{
    if (!mtp_class_is_small(size_class))
        give_spans(lane, entries, count);
    else if (mtp_lane_is_plain(lane))
        mtp_trade_give(lane->lanes->slabs, size_class, entries, count);
    else
        give_to_stream(lane, size_class, entries, count);
}

size_t mtp_lane_small_bytes(struct mtp_lane *lane)
{
    return mtp_lane_is_plain(lane)
               ? mtp_trade_shelved_bytes(lane->lanes->slabs)
               : mtp_depot_bytes(&lane->depot) + load_relaxed(&lane->epoch_bytes);
}
