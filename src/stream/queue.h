/* A queue is where freed blocks go, by what their next owner has to wait for:
 *
 *   the plain queue      nothing; its small blocks go to the shards
 *   a stream's queue     that stream's work, unless the next owner is the same stream
 *   the deferred queue   all work on the device
 *
 * Small blocks wait in a queue's depot, large ones in the heap under the queue's pending extent,
 * and blocks that wait for several queues leave a waiter in each. Whoever adds any of these marks
 * the queue unfenced afterwards; epoch.h moves them on.
 *
 * With cross_stream_reuse=off a stream *keeps* its blocks: they leave only after a synchronize,
 * and its fences serve the waiters alone.
 *
 * Queues are type-stable. One is attached to another stream only after the last stream's work has
 * finished, so a free that races with all that merely waits for the wrong stream. */
#ifndef MTP_STREAM_QUEUE_H
#define MTP_STREAM_QUEUE_H

#include "chunk/store.h"
#include "slab/domain.h"
#include "slab/exchange.h"

enum mtp_queue_life {
    MTP_QUEUE_RETIRED, /* its last epoch is done: free for another stream */
    MTP_QUEUE_ATTACHED,
    MTP_QUEUE_DETACHED /* its newest epoch covers all that the stream will ever do */
};

struct mtp_capture;
struct mtp_epoch;

/* The public calls know a stream's queue as an mtpool_stream. */
struct mtp_queue {
    struct mtp_queues *queues;
    struct mtp_link link;
    bool is_unnamed; /* there is no stream to fence, so it takes a fence for the whole device */

    /* Written under the pool's control lock, except that epoch.c retires a queue. */
    _Atomic uint16_t tag;
    _Atomic uint8_t life;
    _Atomic bool cacheable;  /* threads may open caches on it */
    _Atomic uint64_t serial; /* of this attachment; 0 for none */
    _Atomic(struct mtp_capture *) capture;
    _Atomic(void *) native;
    _Atomic bool
        is_weak; /* unnamed, but `native` is valid during the free of a block that it used */
    _Atomic bool tracks_context; /* it is a default stream: see mtp_queue_note_context() */
    size_t attachments;
    _Atomic uint64_t thread; /* whose default stream it is, or 0 */
    bool has_parting_fence;  /* that thread has left, and the queue waits for the next */
    void *parting_fence;
    mtp_device_set gates_closed; /* by its capture */

    /* Locking the queue owns its epochs, and keeps `life` and `capture` still. Allocating and
     * freeing only try, so a stalled holder delays this queue's memory alone. */
    struct mtp_lock lock MTP_OWN_LINE;
    struct mtp_epoch *oldest;
    struct mtp_epoch *newest;
    _Atomic size_t epoch_bytes; /* of the magazines in those; anyone may read it */

    struct mtp_mpsc_stack waiters MTP_OWN_LINE;
    struct mtp_owner owner MTP_OWN_LINE;
    struct mtp_depot depot;
};

static inline struct mtp_queue *mtp_queue_of(const mtpool_stream *stream)
{
    return (struct mtp_queue *)stream;
}

/* All the queues of a pool. */
struct mtp_queues {
    struct mtp_queue plain;
    struct mtp_queue deferred;
    struct mtp_store *store;
    struct mtp_domain *domain;
    struct mtp_slabs *slabs;
    bool streams_keep_blocks;
    struct mtp_append_list streams;
    _Atomic(_Atomic(struct mtp_queue *) *) by_tag;

    /* Under the pool's control lock. */
    unsigned last_tag;
    uint64_t last_serial;
    struct mtp_append_list graphs;
    _Atomic size_t live_graphs;
    size_t gate_closings; /* by mtpool_capture_gate_close() */

    /* Epochs are numbered as they close, and a synchronize finishes all that closed before it. */
    _Atomic uint64_t closings MTP_OWN_LINE;
    _Atomic uint64_t synchronized;
    _Atomic unsigned synchronizers;

    _Atomic size_t bytes_awaiting_uses MTP_OWN_LINE;
    _Atomic size_t blocks_awaiting_drain; /* see mtp_queue_recall_from_drain() */
    _Atomic size_t stranded_bytes;
    _Atomic size_t free_bytes_in_graphs;
    struct mtp_lock recovery; /* one thread at a time looks for stranded blocks */
};

void mtp_queues_init(struct mtp_queues *queues, struct mtp_store *store, struct mtp_domain *domain);

static inline bool mtp_queue_is_plain(const struct mtp_queue *queue)
{
    return queue == &queue->queues->plain;
}

static inline struct mtp_owner *mtp_queue_owner(struct mtp_queue *queue)
{
    return mtp_queue_is_plain(queue) ? NULL : &queue->owner;
}

/* A tag whose queue has been retired has nothing left to wait for. */
static inline struct mtp_queue *mtp_queue_of_tag(struct mtp_queues *queues, unsigned tag)
{
    struct mtp_queue *queue =
        tag == MTP_TAG_PLAIN ? NULL : load_acquire(&load_acquire(&queues->by_tag)[tag]);
    return queue ? queue : &queues->plain;
}

/* Walks the queues that have epochs, from the deferred one. NULL starts and ends the walk. */
struct mtp_queue *mtp_queue_next(struct mtp_queues *queues, struct mtp_queue *queue);

/* A stream never reuses memory that the CPU can write, so it has no reason to keep that, unless
 * the only way to pass it on is a fence on the whole device. */
static inline bool mtp_queue_keeps_blocks(const struct mtp_queue *queue)
{
    const struct mtp_queues *queues = queue->queues;
    return queues->streams_keep_blocks && queue != &queues->plain && queue != &queues->deferred &&
           (queue->owner.reuses || queue->is_unnamed);
}

/* Whether any thread can fence it at any time. */
static inline bool mtp_queue_can_fence(const struct mtp_queue *queue)
{
    const mtpool_backend *backend = &queue->queues->store->backend;
    if (!queue->is_unnamed)
        return backend->fence_record != NULL;
    return !mtp_queue_keeps_blocks(queue) &&
           (backend->fence_record_device || !backend->synchronize);
}

/* Thread ids and addresses are used again, and a dead thread's stream may still have work. */
uint64_t mtp_thread_serial(void);

static inline bool mtp_queue_is_callers_own(const struct mtp_queue *queue)
{
    return load_relaxed(&queue->thread) == mtp_thread_serial();
}

/* What the default stream means depends on the context of the thread that uses it, and another
 * thread may be the one to fence it. So slow paths show the back end their thread. */
static inline void mtp_queue_note_context(const struct mtp_queue *queue)
{
    if (unlikely(load_relaxed(&queue->tracks_context)))
        queue->queues->store->devices->note_context(queue->queues->store->devices);
}

/* Under the control lock: attaches a retired queue or a new one. Failure notes its cause. */
mtpool_status mtp_queue_open(struct mtp_queues *queues, void *native, bool is_unnamed,
                             struct mtp_queue **opened);
/* By its holder. */
void mtp_queue_retire(struct mtp_queue *queue);

/* ---- Free blocks; none of these calls the back end or waits. Takers hide more blocks for a moment
 * than they take, so they are inside their cache, or in flight. ---- */

/* Takes up to `wanted` small blocks that this queue may use now. */
size_t mtp_queue_take(struct mtp_queue *queue, unsigned size_class, union mtp_word *entries,
                      size_t wanted, enum mtp_effort effort);
/* The same, from a new slab made of `span`. For lack of metadata it gives 0, and the span is
 * still the caller's. */
size_t mtp_queue_take_fresh(struct mtp_queue *queue, unsigned size_class, struct mtp_span *span,
                            union mtp_word *entries, size_t wanted);
/* Takes one particular small block that waits in this very queue. */
bool mtp_queue_take_block(struct mtp_queue *queue, const struct mtp_block *block);

/* For blocks of any class. It cannot fail, and may reorder the entries. */
void mtp_queue_give(struct mtp_queue *queue, unsigned size_class, union mtp_word *entries,
                    size_t count);

static inline void mtp_queue_give_span(struct mtp_queue *queue, struct mtp_span *span)
{
    mtp_block_unpublish(queue->queues->slabs->map, span);
    mtp_heap_give(mtp_heap_of(span), span, mtp_queue_owner(queue));
}

void mtp_strand(struct mtp_queues *queues, mtp_state *state, size_t size);

/* The bytes of a queue's small blocks that are in a depot or an epoch. */
size_t mtp_queue_small_bytes(struct mtp_queue *queue);

#endif
