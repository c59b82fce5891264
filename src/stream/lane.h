/* A lane is where freed blocks go, by what their next owner has to wait for:
 *
 *   the plain lane      nothing; its small blocks go to the shards
 *   a stream's lane     that stream's work, unless the next owner is the same stream
 *   the deferred lane   all work on the device
 *
 * Small blocks wait in a lane's depot, large ones in the heap under the lane's claim, and blocks
 * that wait for several lanes leave a waiter in each. Whoever adds any of these marks the lane
 * unfenced afterwards; epoch.h moves them on.
 *
 * With cross_stream_reuse=off a stream *keeps* its blocks: they leave only after a synchronize,
 * and its fences serve the waiters alone.
 *
 * Lanes are type-stable. One is attached to another stream only after the last stream's work has
 * finished, so a free that races with all that merely waits for the wrong stream. */
#ifndef MTP_STREAM_LANE_H
#define MTP_STREAM_LANE_H

#include "chunk/store.h"
#include "slab/domain.h"
#include "slab/trade.h"

enum mtp_lane_life {
    MTP_LANE_RETIRED, /* its last epoch is done: free for another stream */
    MTP_LANE_ATTACHED,
    MTP_LANE_DETACHED /* its newest epoch covers all that the stream will ever do */
};

struct mtp_capture;
struct mtp_epoch;

/* The public calls know a stream's lane as an mtpool_stream. */
struct mtp_lane {
    struct mtp_lanes *lanes;
    struct mtp_link link;
    bool is_unnamed; /* there is no stream to fence, so it takes a fence for the whole device */

    /* Written under the pool's control lock, except that epoch.c retires a lane. */
    _Atomic uint16_t tag;
    _Atomic uint8_t life;
    _Atomic bool cacheable;  /* threads may open caches on it */
    _Atomic uint64_t serial; /* of this attachment; 0 for none */
    _Atomic(struct mtp_capture *) capture;
    _Atomic(void *) native;
    _Atomic bool
        is_weak; /* unnamed, but `native` is valid during the free of a block that it used */
    _Atomic bool watches_context; /* it is a default stream: see mtp_lane_note_context() */
    size_t attachments;
    _Atomic uint64_t thread; /* whose default stream it is, or 0 */
    bool has_parting_fence;  /* that thread has left, and the lane waits for the next */
    void *parting_fence;
    mtp_device_set gates_closed; /* by its capture */

    /* Locking the lane owns its epochs, and keeps `life` and `capture` still. Allocating and
     * freeing only try, so a stalled holder delays this lane's memory alone. */
    struct mtp_lock lock MTP_OWN_LINE;
    struct mtp_epoch *oldest;
    struct mtp_epoch *newest;
    _Atomic size_t epoch_bytes; /* of the magazines in those; anyone may read it */

    struct mtp_inbox waiters MTP_OWN_LINE;
    struct mtp_claimant claims MTP_OWN_LINE;
    struct mtp_depot depot;
};

static inline struct mtp_lane *mtp_lane_of(const mtpool_stream *stream)
{
    return (struct mtp_lane *)stream;
}

/* All the lanes of a pool. */
struct mtp_lanes {
    struct mtp_lane plain;
    struct mtp_lane deferred;
    struct mtp_store *store;
    struct mtp_domain *domain;
    struct mtp_slabs *slabs;
    bool streams_keep_blocks;
    struct mtp_roster streams;
    _Atomic(_Atomic(struct mtp_lane *) *) by_tag;

    /* Under the pool's control lock. */
    unsigned last_tag;
    uint64_t last_serial;
    struct mtp_roster graphs;
    _Atomic size_t live_graphs;
    size_t gate_closings; /* by mtpool_capture_gate_close() */

    /* Epochs are numbered as they close, and a synchronize finishes all that closed before it. */
    _Atomic uint64_t closings MTP_OWN_LINE;
    _Atomic uint64_t synchronized;
    _Atomic unsigned synchronizers;

    _Atomic size_t ticket_bytes MTP_OWN_LINE;
    _Atomic size_t drain_tickets; /* see mtp_lane_recall_from_drain() */
    _Atomic size_t stranded_bytes;
    _Atomic size_t free_bytes_in_graphs;
    struct mtp_lock recovery; /* one thread at a time looks for stranded blocks */
};

void mtp_lanes_init(struct mtp_lanes *lanes, struct mtp_store *store, struct mtp_domain *domain);

static inline bool mtp_lane_is_plain(const struct mtp_lane *lane)
{
    return lane == &lane->lanes->plain;
}

static inline struct mtp_claimant *mtp_lane_claimant(struct mtp_lane *lane)
{
    return mtp_lane_is_plain(lane) ? NULL : &lane->claims;
}

/* A tag whose lane has been retired has nothing left to wait for. */
static inline struct mtp_lane *mtp_lane_of_tag(struct mtp_lanes *lanes, unsigned tag)
{
    struct mtp_lane *lane =
        tag == MTP_TAG_PLAIN ? NULL : load_acquire(&load_acquire(&lanes->by_tag)[tag]);
    return lane ? lane : &lanes->plain;
}

/* Walks the lanes that have epochs, from the deferred one. NULL starts and ends the walk. */
struct mtp_lane *mtp_lane_next(struct mtp_lanes *lanes, struct mtp_lane *lane);

/* A stream never reuses memory that the CPU can write, so it has no reason to keep that, unless
 * the only way to pass it on is a fence on the whole device. */
static inline bool mtp_lane_keeps_blocks(const struct mtp_lane *lane)
{
    const struct mtp_lanes *lanes = lane->lanes;
    return lanes->streams_keep_blocks && lane != &lanes->plain && lane != &lanes->deferred &&
           (lane->claims.reuses || lane->is_unnamed);
}

/* Whether any thread can fence it at any time. */
static inline bool mtp_lane_can_fence(const struct mtp_lane *lane)
{
    const mtpool_backend *backend = &lane->lanes->store->backend;
    if (!lane->is_unnamed)
        return backend->fence_record != NULL;
    return !mtp_lane_keeps_blocks(lane) && (backend->fence_record_device || !backend->synchronize);
}

/* Thread ids and addresses are used again, and a dead thread's stream may still have work. */
uint64_t mtp_thread_serial(void);

static inline bool mtp_lane_is_callers_own(const struct mtp_lane *lane)
{
    return load_relaxed(&lane->thread) == mtp_thread_serial();
}

/* What the default stream means depends on the context of the thread that uses it, and another
 * thread may be the one to fence it. So slow paths show the back end their thread. */
static inline void mtp_lane_note_context(const struct mtp_lane *lane)
{
    if (unlikely(load_relaxed(&lane->watches_context)))
        lane->lanes->store->devices->note_context(lane->lanes->store->devices);
}

/* Under the control lock: attaches a retired lane or a new one. Failure notes its cause. */
mtpool_status mtp_lane_open(struct mtp_lanes *lanes, void *native, bool is_unnamed,
                            struct mtp_lane **opened);
/* By its holder. */
void mtp_lane_retire(struct mtp_lane *lane);

/* ---- Free blocks; none of these calls the back end or waits. Takers hide more blocks for a moment
 * than they take, so they are inside their cache, or in transit. ---- */

/* Takes up to `wanted` small blocks that this lane may use now. */
size_t mtp_lane_take(struct mtp_lane *lane, unsigned size_class, union mtp_word *entries,
                     size_t wanted, enum mtp_effort effort);
/* The same, from a new slab made of `span`. For lack of metadata it gives 0, and the span is
 * still the caller's. */
size_t mtp_lane_take_fresh(struct mtp_lane *lane, unsigned size_class, struct mtp_span *span,
                           union mtp_word *entries, size_t wanted);
/* Takes one particular small block that waits in this very lane. */
bool mtp_lane_take_block(struct mtp_lane *lane, const struct mtp_block *block);

/* For blocks of any class. It cannot fail, and may reorder the entries. */
void mtp_lane_give(struct mtp_lane *lane, unsigned size_class, union mtp_word *entries,
                   size_t count);

static inline void mtp_lane_give_span(struct mtp_lane *lane, struct mtp_span *span)
{
    mtp_block_unpublish(lane->lanes->slabs->map, span);
    mtp_heap_give(mtp_heap_of(span), span, mtp_lane_claimant(lane));
}

/* The bytes of a lane's small blocks that are in a depot or an epoch. */
size_t mtp_lane_small_bytes(struct mtp_lane *lane);

#endif
