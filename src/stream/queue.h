/* A queue holds freed blocks until they are safe to reuse. There are three kinds, which differ in
 * what the next user of a block has to wait for:
 *
 *   the plain queue      nothing; its small blocks go straight to the shards
 *   a stream's queue     that stream's work, unless the next user is the same stream
 *   the deferred queue   all work on the device
 *
 * Small blocks wait in the queue's depot. Large blocks wait in the heap, as pending extents that
 * the queue owns. A block that must wait for several queues leaves a waiter in each (use_list.h).
 * After adding any of these, a thread marks the queue as unfenced. epoch.h describes how they are
 * then fenced and released.
 *
 * With cross_stream_reuse=off, a stream *keeps* its blocks: others get them only after a
 * synchronize, and the stream's fences serve only the waiters.
 *
 * Queues are type-stable, and a queue is attached to a new stream only after the previous stream's
 * work has finished. A free that races with this reuse is harmless: its block merely waits for the
 * wrong stream. */
#ifndef MTP_STREAM_QUEUE_H
#define MTP_STREAM_QUEUE_H

#include "chunk/store.h"
#include "slab/domain.h"
#include "slab/exchange.h"

enum mtp_queue_life {
    MTP_QUEUE_RETIRED,  /* its last epoch is done, so another stream may have the queue */
    MTP_QUEUE_ATTACHED, /* it serves a stream */
    MTP_QUEUE_DETACHED  /* its newest epoch covers all the work that the stream will ever do */
};

struct mtp_capture;
struct mtp_epoch;

/* The public interface calls a stream's queue an mtpool_stream. */
struct mtp_queue {
    struct mtp_queues *queues;
    struct mtp_link link;
    /* The queue has no stream handle that any thread may use at any time, so it is normally fenced
     * with a fence on the whole device. */
    bool is_unnamed;

    /* These are written under the pool's control lock, except when epoch.c retires the queue. */
    _Atomic uint16_t tag;    /* identifies the queue in the state of a block */
    _Atomic uint8_t life;    /* an enum mtp_queue_life */
    _Atomic bool cacheable;  /* threads may open caches for this queue */
    _Atomic uint64_t serial; /* unique to this attachment of a stream; 0 if detached */
    _Atomic(struct mtp_capture *) capture; /* NULL unless the stream is capturing a graph */
    _Atomic(void *) native;                /* the driver's handle of the stream */
    /* The queue is unnamed, but `native` is valid while a block that the stream used is being
     * freed. */
    _Atomic bool is_weak;
    _Atomic bool tracks_context; /* set for a default stream: see mtp_queue_note_context() */
    size_t attachments;          /* how often the program has attached this stream */
    _Atomic uint64_t thread; /* the serial of the thread whose per-thread stream this is, or 0 */
    /* That thread has left. Another thread may take the queue over once this fence has finished. */
    bool has_handoff_fence;
    void *handoff_fence;
    /* The devices whose capture gates this stream's capture has closed. */
    mtp_device_set gates_closed;

    /* The lock protects the list of epochs, and keeps `life` and `capture` from changing.
     * Allocating and freeing only try the lock, so a stalled holder delays nothing but this queue's
     * memory. */
    struct mtp_lock lock MTP_OWN_LINE;
    struct mtp_epoch *oldest;
    struct mtp_epoch *newest;
    _Atomic size_t epoch_bytes; /* the bytes in the epochs' magazines; read without the lock */

    /* The open epoch: the waiters, large blocks and small blocks added since the last one
     * closed. */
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
    bool streams_keep_blocks;       /* cross_stream_reuse=off */
    struct mtp_append_list streams; /* every stream's queue, including retired ones */
    _Atomic(_Atomic(struct mtp_queue *) *) by_tag; /* allocated when the first stream is attached */

    /* These are written under the pool's control lock. */
    unsigned last_tag;
    uint64_t last_serial;
    struct mtp_append_list graphs;
    _Atomic size_t live_graphs;
    size_t gate_closings; /* calls of mtpool_capture_gate_close() not yet undone */

    /* Epochs are numbered across the pool as they close, and `closings` is the latest number. A
     * synchronize completes all epochs that closed before it began, and raises `synchronized` to
     * the last of their numbers. */
    _Atomic uint64_t closings MTP_OWN_LINE;
    _Atomic uint64_t synchronized;
    _Atomic unsigned synchronizers;   /* threads that are waiting for the device */
    struct mtp_grace capture_queries; /* see capturing.c */

    _Atomic size_t bytes_awaiting_uses MTP_OWN_LINE; /* in freed blocks that still have waiters */
    _Atomic size_t blocks_awaiting_drain;            /* see mtp_queue_recall_from_drain() */
    _Atomic size_t stranded_bytes;                   /* see stranded.h */
    _Atomic size_t free_bytes_in_graphs;
    struct mtp_lock recovery; /* held by the thread that looks for stranded blocks */
};

/* Initializes a zeroed `queues`, with its plain and deferred queues. */
void mtp_queues_init(struct mtp_queues *queues, struct mtp_store *store, struct mtp_domain *domain);

static inline bool mtp_queue_is_plain(const struct mtp_queue *queue)
{
    return queue == &queue->queues->plain;
}

/* Returns the owner of the queue's pending extents, or NULL for the plain queue, which has none. */
static inline struct mtp_owner *mtp_queue_owner(struct mtp_queue *queue)
{
    return mtp_queue_is_plain(queue) ? NULL : &queue->owner;
}

/* Returns the queue that has this tag. If that queue has been retired, there is nothing left to
 * wait for, so the result is the plain queue. */
static inline struct mtp_queue *mtp_queue_of_tag(struct mtp_queues *queues, unsigned tag)
{
    struct mtp_queue *queue =
        tag == MTP_TAG_PLAIN ? NULL : load_acquire(&load_acquire(&queues->by_tag)[tag]);
    return queue ? queue : &queues->plain;
}

/* Walks the queues that can have epochs: the deferred queue, and then those of the streams. Pass
 * NULL to get the first; NULL also marks the end. */
struct mtp_queue *mtp_queue_next(struct mtp_queues *queues, struct mtp_queue *queue);

/* Whether the queue's blocks pass to others only after a synchronize. A stream cannot reuse
 * CPU-accessible memory early, so it has no reason to keep such blocks, unless passing them on
 * would need a fence on the whole device. */
static inline bool mtp_queue_keeps_blocks(const struct mtp_queue *queue)
{
    const struct mtp_queues *queues = queue->queues;
    return queues->streams_keep_blocks && queue != &queues->plain && queue != &queues->deferred &&
           (queue->owner.reuses || queue->is_unnamed);
}

/* Whether any thread can record a fence for this queue at any time. */
static inline bool mtp_queue_can_fence(const struct mtp_queue *queue)
{
    const mtpool_backend *backend = &queue->queues->store->backend;
    if (!queue->is_unnamed)
        return backend->fence_record != NULL;
    return !mtp_queue_keeps_blocks(queue) &&
           (backend->fence_record_device || !backend->synchronize);
}

/* Returns a nonzero number that no other thread of the process will ever have. A thread's id or
 * address would not do: those are reused, while an ended thread's stream may still have work. */
uint64_t mtp_thread_serial(void);

/* Whether this is the queue of the calling thread's per-thread stream. */
static inline bool mtp_queue_is_callers_own(const struct mtp_queue *queue)
{
    return load_relaxed(&queue->thread) == mtp_thread_serial();
}

/* Tells the back end which driver context the calling thread has, if the queue is that of a default
 * stream. Slow paths call this because the meaning of the default stream depends on the context of
 * the thread that uses it, and a different thread may have to record the fence. */
static inline void mtp_queue_note_context(const struct mtp_queue *queue)
{
    if (unlikely(load_relaxed(&queue->tracks_context)))
        queue->queues->store->devices->note_context(queue->queues->store->devices);
}

/* Attaches a stream to a retired queue or a new one, and stores that queue in `opened`. The caller
 * holds the pool's control lock. It fails if tags or metadata run out. */
mtpool_status mtp_queue_open(struct mtp_queues *queues, void *native, bool is_unnamed,
                             struct mtp_queue **opened);
/* Makes a detached queue, whose epochs are all done, available to another stream. The caller holds
 * the queue's lock. */
void mtp_queue_retire(struct mtp_queue *queue);

/* ---- Free blocks ----
 *
 * None of these calls the back end or waits. A thread that takes blocks briefly hides more of them
 * than it keeps, so it must have entered its cache or be in flight. */

/* Takes up to `wanted` small blocks that this queue's stream may use now, and returns their number.
 * The queue's own blocks are preferred to those of the shards. */
size_t mtp_queue_take(struct mtp_queue *queue, unsigned size_class, union mtp_word *entries,
                      size_t wanted, enum mtp_effort effort);
/* Turns `span` into a slab, takes up to `wanted` of its blocks, and returns their number. If
 * metadata runs out it returns 0, and the caller still owns the span. */
size_t mtp_queue_take_fresh(struct mtp_queue *queue, unsigned size_class, struct mtp_span *span,
                            union mtp_word *entries, size_t wanted);
/* Takes one particular small block. Returns false unless the block is in this queue's depot or, for
 * the plain queue, in a shard. */
bool mtp_queue_take_block(struct mtp_queue *queue, const struct mtp_block *block);

/* Frees one or more blocks of a class, small or large, to the queue. It cannot fail, and may
 * reorder the entries. */
void mtp_queue_give(struct mtp_queue *queue, unsigned size_class, union mtp_word *entries,
                    size_t count);

/* Frees a large block to the queue. */
static inline void mtp_queue_give_span(struct mtp_queue *queue, struct mtp_span *span)
{
    mtp_block_unpublish(queue->queues->slabs->map, span);
    mtp_heap_give(mtp_heap_of(span), span, mtp_queue_owner(queue));
}

/* Marks a freed block of `size` bytes as stranded, because there is no metadata to queue it with.
 * See stranded.h. */
void mtp_strand(struct mtp_queues *queues, mtp_state *state, size_t size);

/* Returns the bytes of the queue's small blocks that are in a depot or an epoch. */
size_t mtp_queue_small_bytes(struct mtp_queue *queue);

#endif
