/* The heap: the shared best-fit coalescing pool. It never calls the back end; it says when it has
 * no room, and the pool brings it chunks and takes them away.
 *
 * Its free memory is in arenas, and each call is one or more short operations on those. Any free
 * addresses may lie in any arena: which one they are in matters only to merging and to contention.
 */
#ifndef MTP_HEAP_HEAP_H
#define MTP_HEAP_HEAP_H

#include "arena/home.h"
#include "chunk/store.h"
#include "heap/descriptor.h"

struct mtp_heap {
    _Atomic(struct mtp_arena *) homes[MTP_GROUPS]; /* NULL until a thread of the group comes */
    _Atomic(struct mtp_arena *) arenas[MTP_MAX_ARENAS];
    _Atomic uint64_t open_arenas;
    struct mtp_arena_settings settings;
    struct mtp_store *store;
    size_t number;                  /* among its pool's heaps */
    _Atomic uintptr_t window_start; /* see mtp_heap_set_window() */
    _Atomic size_t window_size;
    _Atomic uint32_t window_number;
    _Atomic uint64_t overdue_arenas; /* see mtp_heap_settle() */

    struct mtp_descriptors descriptors MTP_OWN_LINE;
    _Atomic size_t backed_bytes;    /* all but those of the decommitted extents */
    _Atomic size_t bytes_in_flight; /* taken, but leased or on their way elsewhere */
    _Atomic unsigned range_readers; /* while there are any, no virtual chunk leaves */
    _Atomic size_t loans_owed;      /* see mtp_heap_note_loan() */
    _Atomic bool has_cuts;          /* some chunk may be in more than one arena */
    struct mtp_lock handing_over;   /* nobody waits for it */
    struct mtp_owner quarantined;   /* see mtp_heap_quarantine() */
};

struct mtp_heap_settings {
    size_t alignment;
    size_t granularity; /* 0 without virtual memory */
    bool has_reserve;
    bool is_on_nodes;
    size_t number;
};

/* `heap` is zeroed. False for lack of metadata. */
bool mtp_heap_init(struct mtp_heap *heap, struct mtp_store *store,
                   struct mtp_heap_settings settings);

/* ---- Taking and giving ---- */

/* For a taken span. */
static inline struct mtp_heap *mtp_heap_of(const struct mtp_span *span)
{
    return span->chunk->heap;
}

/* Takes a span with memory behind all of it, or gives NULL. Its `owner` is NULL unless it
 * includes pending memory. */
struct mtp_span *mtp_heap_take(struct mtp_heap *heap, const struct mtp_shape *shape,
                               enum mtp_effort effort);

/* The same, at home, for a shape with the heap's alignment. */
struct mtp_span *mtp_heap_take_simple(struct mtp_heap *heap, size_t size, struct mtp_owner *owner);

/* Gives a taken span back, for `owner` or, with NULL, for anyone. It cannot fail, and does not
 * wait for a stalled thread. */
void mtp_heap_give(struct mtp_heap *heap, struct mtp_span *span, struct mtp_owner *owner);

/* Gives back a taken span whose granules may be decommitted, as its chunk says. */
void mtp_heap_restore(struct mtp_heap *heap, struct mtp_span *span);

/* `extra` is a taken span that starts where `span` ends. */
void mtp_heap_extend(struct mtp_heap *heap, struct mtp_span *span, struct mtp_span *extra);
/* False, having changed nothing, for a direct chunk or for lack of metadata. */
bool mtp_heap_shorten(struct mtp_heap *heap, struct mtp_span *span, size_t size,
                      struct mtp_owner *owner);

/* ---- Epochs ---- */

/* Declares an owner's epochs done up to this one, and passes on their pending extents. */
void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_owner *owner, uint32_t epoch);

/* ---- Growing ---- */

struct mtp_commit_options {
    size_t room;            /* the most decommitted bytes that it may have */
    size_t ahead;           /* decommitted bytes to take beyond the block, where they are free */
    size_t ahead_alignment; /* a power of two that the end of those rounds up to */
    /* Streams that keep their blocks would grow by turns at one end, and no stream's free blocks
     * would be neighbours. With this, only ranges that were added for this owner will do. */
    struct mtp_owner *grower;
};

/* A block that has decommitted pages, taken with the rest of the granules that it touches, so that
 * the holder can commit `range` with no arena held and nobody else doing the same:
 *
 *   before   | in use | hole |             decommitted                |
 *   leased   | in use |    block     | margin |      decommitted      |
 *                     '-------- range --------'
 */
struct mtp_commit {
    struct mtp_span *span; /* all of `range`, and just the block once the lease has ended */
    struct mtp_range range;
    struct mtp_range block;
    struct mtp_link *spares;  /* descriptors, for cutting it up */
    struct mtp_owner *grower; /* gets the margins: see mtp_commit_options */
};

enum mtp_commit_result {
    MTP_COMMIT_BEGUN,
    MTP_NO_SITE,
    MTP_NO_ROOM
};

enum mtp_commit_result mtp_heap_begin_commit(struct mtp_heap *heap, const struct mtp_shape *shape,
                                             const struct mtp_commit_options *options,
                                             enum mtp_effort effort, struct mtp_commit *commit);
/* Exactly the span that starts at `address`. A `neighbour` is a taken span that ends there, in
 * whose chunk the lease must lie. */
enum mtp_commit_result mtp_heap_begin_commit_at(struct mtp_heap *heap,
                                                const struct mtp_shape *shape, uintptr_t address,
                                                struct mtp_span *neighbour, size_t room,
                                                struct mtp_commit *commit);
/* The holder keeps the block if its pages were committed. */
void mtp_heap_end_commit(struct mtp_heap *heap, struct mtp_commit *commit, bool committed);

/* Takes the descriptors for one more chunk, before the back end is asked. False for lack of them.
 */
bool mtp_heap_prepare_for_chunk(struct mtp_heap *heap, struct mtp_link **spares);
void mtp_heap_drop_spares(struct mtp_heap *heap, struct mtp_link **spares);

/* Adds a chunk, and leases a shape from it if there is one. */
enum mtp_commit_result mtp_heap_add(struct mtp_heap *heap, struct mtp_link *spares,
                                    struct mtp_chunk *chunk, const struct mtp_shape *shape,
                                    const struct mtp_commit_options *options,
                                    struct mtp_commit *commit);

/* ---- Shrinking ---- */

/* Forgets a chunk that is all in one taken span. */
void mtp_heap_remove(struct mtp_heap *heap, struct mtp_span *span);

/* Each includes those before it. */
enum mtp_unused_choice {
    MTP_UNUSED_EMPTY,  /* ranges with nothing committed */
    MTP_UNUSED_DIRECT, /* direct chunks whose blocks have been freed */
    MTP_UNUSED_STALE,  /* what has been free since it was marked */
    MTP_UNUSED_ANY
};

/* Memory taken out of the heap to be given back: whole chunks, and spans of whole granules. */
struct mtp_unused {
    struct mtp_link *chunks;
    struct mtp_link *spans;
    struct mtp_owner *owner; /* whose pending extents will do, in place of what is quarantined */
    size_t shortest;         /* of the free spans to take pages from */
    bool marks;              /* a search for what is stale marks the rest */
    size_t wanted;
    size_t found; /* bytes with memory behind them */
};

/* It looks only at holes that have something to give back and, for MTP_UNUSED_ANY, at what is
 * quarantined. */
void mtp_heap_take_unused(struct mtp_heap *heap, enum mtp_unused_choice choice,
                          struct mtp_unused *unused);
/* Gives the next whole chunk of a batch, and forgets it. */
struct mtp_chunk *mtp_unused_pop_chunk(struct mtp_heap *heap, struct mtp_unused *unused);
/* Puts back the rest. Spans that have been decommitted meanwhile are decommitted from then on. */
void mtp_heap_restore_unused(struct mtp_unused *unused);

/* Takes the whole pieces of the holes, and of this owner's pending extents, that have at least
 * `shortest` bytes. It gives a list of spans, each with `owner` if it was pending. */
struct mtp_link *mtp_heap_take_idle(struct mtp_heap *heap, struct mtp_owner *owner,
                                    size_t shortest);
/* Returns such a span, or one end of it, to whoever had it. Without metadata, an end stays. */
void mtp_heap_return_idle(struct mtp_span *span, struct mtp_range part);
/* After a synchronize: puts it back for anyone, or as decommitted where its chunk says so. */
void mtp_heap_restore_idle(struct mtp_span *span);

struct mtp_heap_entry;

/* Makes a hole that a visit has seen a pending extent, which no request can take. False if it is
 * gone. */
bool mtp_heap_quarantine(struct mtp_heap *heap, const struct mtp_heap_entry *hole);
/* From now on, a span in this window that is given back without an owner is quarantined at once,
 * since its thread might take the hole again before any visit saw it. Set an empty window before
 * the last call to mtp_heap_end_quarantine(). */
void mtp_heap_set_window(struct mtp_heap *heap, struct mtp_range window);

/* A chunk that has been added since is no part of the window, though it may lie in a gap there: it
 * is where the blocks are to go. A caller that sees parts of two windows only quarantines a block
 * too many or too few. */
static inline bool mtp_heap_window_has(const struct mtp_heap *heap, uintptr_t address,
                                       uint32_t chunk_birth)
{
    return address - load_relaxed(&heap->window_start) < load_relaxed(&heap->window_size) &&
           chunk_birth != load_relaxed(&heap->window_number);
}

/* For a taken span. */
static inline bool mtp_heap_window_has_span(const struct mtp_heap *heap,
                                            const struct mtp_span *span)
{
    return span->chunk->use == MTP_CHUNK_SHARED &&
           mtp_heap_window_has(heap, span->base, span->chunk->birth);
}

/* For one who has just quarantined something. The drain closes the window and then stops
 * quarantine, so either that finds the thing, or this is true. */
bool mtp_heap_window_has_closed(struct mtp_heap *heap);
/* Makes holes of all those again. Any thread may do so. */
void mtp_heap_end_quarantine(struct mtp_heap *heap);

/* ---- Arenas ---- */

/* Brings the free memory of each node to one arena, so that it merges across the cuts between them.
 * The pending extents for `shape`, which may be NULL, go too. */
void mtp_heap_gather(struct mtp_heap *heap, const struct mtp_shape *shape);
/* Whether the caller's arena keeps passing memory to and fro with others, so that it would do
 * better to grow than to borrow again. True once for each time that it happens. */
bool mtp_heap_home_is_short(struct mtp_heap *heap);

/* In the child, before any other call. */
void mtp_heap_after_fork(struct mtp_heap *heap);
/* For a child that is about to give back every span that has no owner. One for which there is no
 * metadata would otherwise be on a list as well. */
void mtp_heap_forget_delayed_frees(struct mtp_heap *heap);

/* ---- Looking inside ---- */

/* As of a moment ago. The last wraps around. */
size_t mtp_heap_free_bytes(struct mtp_heap *heap);
size_t mtp_heap_taken_bytes(struct mtp_heap *heap);
size_t mtp_heap_bytes_ever_freed(struct mtp_heap *heap);

struct mtp_heap_stats {
    size_t taken;
    size_t in_flight;
    size_t pending; /* or spent */
    size_t free;
    size_t holes;
    size_t smallest_hole;
    size_t largest_hole;
};

/* Adds the heap's statistics to those given, without a walk. */
void mtp_heap_add_stats(struct mtp_heap *heap, struct mtp_heap_stats *stats);

/* An extent or a span, as it was at some moment. */
struct mtp_heap_entry {
    struct mtp_range range;
    struct mtp_span *span;       /* NULL for an extent; it may have moved on since */
    struct mtp_extent_data data; /* of an extent */
    enum mtp_extent_kind kind;
    struct mtp_owner *owner; /* of a pending extent */
    bool has_memory;
    uint8_t arena;
    struct mtp_chunk *chunk; /* it may be gone by now */
    struct mtp_range chunk_range;
    enum mtp_chunk_use chunk_use;
    uint32_t chunk_birth;
};

/* `visit` runs with nothing held, in no particular order. While other threads work, addresses may
 * be missed or seen twice. */
typedef void mtp_visitor(void *context, const struct mtp_heap_entry *entry);
void mtp_heap_visit(struct mtp_heap *heap, mtp_visitor *visit, void *context);
void mtp_heap_visit_extents(struct mtp_heap *heap, mtp_visitor *visit, void *context);
void mtp_heap_visit_spans(struct mtp_heap *heap, mtp_visitor *visit, void *context);

/* The free bytes on each side of a taken span that `owner` could use with it. */
void mtp_heap_adjacent_free(struct mtp_heap *heap, struct mtp_span *span, struct mtp_owner *owner,
                            size_t *before, size_t *after);

/* Names the first invariant that does not hold, or gives NULL. */
const char *mtp_heap_check(struct mtp_heap *heap);

#endif
