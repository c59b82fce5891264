/* A lane is where freed blocks go, by what their next owner has to wait for:
 *
 *   the plain lane      nothing; its depot is the pool's shared one
 *   a stream's lane     that stream's work, unless the next owner is the same stream
 *   the deferred lane   all work on the device
 *
 * Small blocks wait in the lane's depot, large ones in the heap under the lane's claim, and blocks
 * that wait for several lanes leave a waiter in each. Whoever adds any of these marks the lane
 * unfenced afterwards; epoch.h moves them on.
 *
 * Lanes are type-stable. One is attached to another stream only after the last stream's work has
 * finished, so a free that races with all that merely waits for the wrong stream. */
#ifndef MTP_STREAM_LANE_H
#define MTP_STREAM_LANE_H

#include "chunk/store.h"
#include "slab/depot.h"

enum mtp_lane_life {
    MTP_LANE_RETIRED, /* its last epoch is done: free for another stream */
    MTP_LANE_ATTACHED,
    MTP_LANE_DETACHED /* its newest epoch covers all that the stream will ever do */
};

struct mtp_epoch;

struct mtpool_stream {
    struct mtp_lanes *lanes;
    struct mtp_link link;

    /* Written under the pool's control lock, except that epoch.c retires a lane. */
    _Atomic uint16_t tag;
    _Atomic uint8_t life;
    _Atomic bool cacheable;  /* threads may open caches on it */
    _Atomic uint64_t serial; /* of this attachment; 0 for none */
    _Atomic(mtpool_graph_pool *) capture;
    _Atomic uint64_t capture_serial;
    void *native;
    size_t attachments;

    /* Holding the lane owns its epochs, and keeps `life` and `capture` still. Allocating and
     * freeing only try, so a stalled holder delays this lane's memory alone. */
    _Atomic bool held MTP_OWN_LINE;
    struct mtp_epoch *oldest;
    struct mtp_epoch *newest;
    _Atomic size_t epoch_bytes; /* of the magazines in those; anyone may read it */

    struct mtp_inbox waiters MTP_OWN_LINE;
    struct mtp_claimant claims MTP_OWN_LINE;
    struct mtp_claimant capture_claims; /* freed in the open capture, for that capture */
    struct mtp_depot depot;
};

/* All the lanes of a pool. */
struct mtp_lanes {
    mtpool_stream plain;
    mtpool_stream deferred;
    struct mtp_store *store;
    struct mtp_heap *heap;
    struct mtp_slabs *slabs;
    struct mtp_roster streams;
    _Atomic(_Atomic(mtpool_stream *) *) by_tag;

    /* Under the pool's control lock. */
    unsigned last_tag;
    uint64_t last_serial;
    struct mtp_link *spare_graphs;
    _Atomic size_t live_graphs;

    /* Epochs are numbered as they close, and a synchronize finishes all that closed before it. */
    _Atomic uint64_t closings MTP_OWN_LINE;
    _Atomic uint64_t synchronized;
    _Atomic unsigned synchronizers;

    _Atomic size_t ticket_bytes MTP_OWN_LINE;
    _Atomic size_t stranded_bytes;
    _Atomic bool recovering; /* one thread at a time looks for stranded blocks */
};

void mtp_lanes_init(struct mtp_lanes *lanes, struct mtp_store *store, struct mtp_heap *heap,
                    struct mtp_slabs *slabs);

static inline bool mtp_lane_is_plain(const mtpool_stream *lane)
{
    return lane == &lane->lanes->plain;
}

static inline struct mtp_claimant *mtp_lane_claimant(mtpool_stream *lane)
{
    return mtp_lane_is_plain(lane) ? NULL : &lane->claims;
}

/* A tag whose lane has been retired has nothing left to wait for. */
static inline mtpool_stream *mtp_lane_of_tag(struct mtp_lanes *lanes, unsigned tag)
{
    mtpool_stream *lane =
        tag == MTP_TAG_PLAIN ? NULL : load_acquire(&load_acquire(&lanes->by_tag)[tag]);
    return lane ? lane : &lanes->plain;
}

/* Walks the lanes that have epochs, from the deferred one. NULL starts and ends the walk. */
mtpool_stream *mtp_lane_next(struct mtp_lanes *lanes, mtpool_stream *lane);

bool mtp_lane_lock(mtpool_stream *lane, bool wait);
void mtp_lane_unlock(mtpool_stream *lane);

/* Under the control lock: attaches a retired lane or a new one. Failure notes its cause. */
mtpool_status mtp_lane_open(struct mtp_lanes *lanes, void *native, mtpool_stream **opened);
/* By its holder. */
void mtp_lane_retire(mtpool_stream *lane);

/* ---- Free blocks; none of these calls the back end or waits ---- */

/* Takes up to `wanted` small blocks that this lane may use now. */
size_t mtp_lane_take(mtpool_stream *lane, unsigned size_class, union mtp_word *entries,
                     size_t wanted);
/* The same, from a new slab made of `span`. For lack of metadata it gives 0, and the span is
 * still the caller's. */
size_t mtp_lane_take_fresh(mtpool_stream *lane, unsigned size_class, struct mtp_span *span,
                           union mtp_word *entries, size_t wanted);
/* Takes one particular small block out of the lane's own depot. */
bool mtp_lane_take_block(mtpool_stream *lane, const struct mtp_block *block);

/* For blocks of any class. It cannot fail. */
void mtp_lane_give(mtpool_stream *lane, unsigned size_class, const union mtp_word *entries,
                   size_t count);

static inline void mtp_lane_give_span(mtpool_stream *lane, struct mtp_span *span)
{
    mtp_block_unpublish(lane->lanes->slabs->map, span);
    mtp_heap_give(lane->lanes->heap, span, mtp_lane_claimant(lane));
}

/* The bytes of the small blocks that wait in a lane, in its depot or its epochs. */
size_t mtp_lane_small_bytes(mtpool_stream *lane);

#endif
