/* The heap is the best-fit, coalescing allocator that all threads of a pool share. Callers *take*
 * spans from it and *give* them back. It never calls the back end: it reports that it has no room,
 * and src/supply adds, commits and removes chunks.
 *
 * The free memory is kept in arenas, and each call runs one or more short operations on them. Any
 * free address may be in any arena. Which one it is in affects only merging and contention. Any
 * thread may call these functions at any time, unless a comment says otherwise. */
#ifndef MTP_HEAP_HEAP_H
#define MTP_HEAP_HEAP_H

#include "arena/home.h"
#include "chunk/store.h"
#include "heap/descriptor.h"

struct mtp_heap {
    _Atomic(struct mtp_arena *) homes[MTP_GROUPS]; /* NULL until a thread of the group needs it */
    _Atomic(struct mtp_arena *) arenas[MTP_MAX_ARENAS];
    _Atomic uint64_t open_arenas; /* a bit for each entry of `arenas` that is or is being set */
    struct mtp_arena_settings settings;
    struct mtp_store *store;
    size_t number;                  /* among its pool's heaps */
    _Atomic uintptr_t window_start; /* see mtp_heap_set_window() */
    _Atomic size_t window_size;
    _Atomic uint32_t window_number;
    _Atomic uint64_t overdue_arenas; /* a bit for each arena: see mtp_heap_settle() */

    struct mtp_descriptors descriptors MTP_OWN_LINE;
    /* The total size of all spans and extents, except decommitted extents. */
    _Atomic size_t backed_bytes;
    _Atomic size_t bytes_in_flight; /* taken only to be committed, moved or released */
    _Atomic unsigned range_readers; /* while this is not 0, no virtual chunk is released */
    _Atomic size_t loans_owed;      /* loans needed before the next handover: see lending.c */
    _Atomic bool has_cuts;          /* a chunk may be divided between arenas */
    struct mtp_lock handing_over;   /* only ever tried, never waited for */
    struct mtp_owner quarantined;   /* the owner of quarantined extents */
};

struct mtp_heap_settings {
    size_t alignment;
    size_t granularity; /* 0 without virtual memory */
    bool has_reserve;   /* the pool has a chunk that it never releases */
    bool is_on_nodes;   /* see mtp_arena_settings */
    size_t number;
};

/* Initializes a zeroed heap, which has no chunks yet. Returns false for lack of metadata. */
bool mtp_heap_init(struct mtp_heap *heap, struct mtp_store *store,
                   struct mtp_heap_settings settings);

/* ---- Taking and giving ---- */

/* Returns the heap that a taken span came from. */
static inline struct mtp_heap *mtp_heap_of(const struct mtp_span *span)
{
    return span->chunk->heap;
}

/* Takes a span that is entirely committed. Returns NULL if none fits or there is no metadata, and
 * with MTP_LOCAL also if a large home arena is stalled. The span's `owner` is the shape's if it
 * includes part of a pending extent, and otherwise NULL. */
struct mtp_span *mtp_heap_take(struct mtp_heap *heap, const struct mtp_shape *shape,
                               enum mtp_effort effort);

/* The fast path of mtp_heap_take() for MTP_LOCAL and the heap's own alignment. */
struct mtp_span *mtp_heap_take_simple(struct mtp_heap *heap, size_t size, struct mtp_owner *owner);

/* Gives back a committed, unpublished span that the program has freed. It becomes a pending extent
 * in the open epoch of `owner` or, if that is NULL, a hole. The call cannot fail, and does not wait
 * for a stalled thread. */
void mtp_heap_give(struct mtp_heap *heap, struct mtp_span *span, struct mtp_owner *owner);

/* Gives back a span that may be partly decommitted. The chunk's bitmap determines which parts
 * become holes, and which become decommitted extents. */
void mtp_heap_restore(struct mtp_heap *heap, struct mtp_span *span);

/* Merges `extra`, a taken span that starts where `span` ends in the same chunk, into `span`. */
void mtp_heap_extend(struct mtp_heap *heap, struct mtp_span *span, struct mtp_span *extra);
/* Shrinks a span to `size` bytes, and gives the rest back for `owner`, which may be NULL. Returns
 * false, and changes nothing, for a direct chunk or for lack of metadata. */
bool mtp_heap_shorten(struct mtp_heap *heap, struct mtp_span *span, size_t size,
                      struct mtp_owner *owner);

/* ---- Epochs ---- */

/* Declares an owner's epochs done up to and including `epoch`, and frees their pending extents for
 * everyone. In a stalled arena, that is left for a later search to do. */
void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_owner *owner, uint32_t epoch);

/* ---- Growing ---- */

struct mtp_commit_options {
    size_t room;            /* the most bytes that may be committed */
    size_t ahead;           /* bytes to commit beyond the block, if they are free */
    size_t ahead_alignment; /* a power of two to which the end of those bytes is rounded up */
    /* If several streams grew the same chunk in turn, their blocks would interleave, and no
     * stream's pending extents could merge. If this is not NULL, only chunks that were added for
     * this owner are used. */
    struct mtp_owner *grower;
};

/* A block that is being committed. It is taken together with the rest of the granules that it
 * touches, so the caller can commit `range` without holding an arena, and no other thread can
 * commit the same granules. The margins are given back afterwards.
 *
 *   before   | in use | hole |             decommitted                |
 *   during   | in use |    block     | margin |      decommitted      |
 *                     '-------- range --------' */
struct mtp_commit {
    struct mtp_span *span; /* covers `range`, and only `block` after a successful commit */
    struct mtp_range range;
    struct mtp_range block;
    struct mtp_link *spares;  /* descriptors for splitting the span, so that ending cannot fail */
    struct mtp_owner *grower; /* the owner that gets the margins: see mtp_commit_options */
};

enum mtp_commit_result {
    MTP_COMMIT_BEGUN,
    MTP_NO_SITE, /* no free addresses fit, or there is no metadata */
    MTP_NO_ROOM  /* a site fits, but needs more than `room` bytes committed */
};

/* Takes a block in or beside a decommitted extent. On MTP_COMMIT_BEGUN, the caller commits
 * `commit->range` and then calls mtp_heap_end_commit(). */
enum mtp_commit_result mtp_heap_begin_commit(struct mtp_heap *heap, const struct mtp_shape *shape,
                                             const struct mtp_commit_options *options,
                                             enum mtp_effort effort, struct mtp_commit *commit);
/* Like mtp_heap_begin_commit(), for the block that starts at `address`, which may be committed
 * already. `neighbour` is NULL, or a taken span that ends at `address`; the block must then lie in
 * the same chunk. */
enum mtp_commit_result mtp_heap_begin_commit_at(struct mtp_heap *heap,
                                                const struct mtp_shape *shape, uintptr_t address,
                                                struct mtp_span *neighbour, size_t room,
                                                struct mtp_commit *commit);
/* Ends a commit. If `committed`, the caller keeps `commit->span`, which now covers only the block.
 * Otherwise the whole range is given back. */
void mtp_heap_end_commit(struct mtp_heap *heap, struct mtp_commit *commit, bool committed);

/* Allocates the descriptors that mtp_heap_add() needs. Call it before asking the back end, so that
 * adding the chunk cannot fail. Returns false for lack of metadata. */
bool mtp_heap_prepare_for_chunk(struct mtp_heap *heap, struct mtp_link **spares);
/* Frees a list of spare descriptors that turned out not to be needed. */
void mtp_heap_drop_spares(struct mtp_heap *heap, struct mtp_link **spares);

/* Adds a chunk, consuming `spares`. If `shape` is not NULL, it also begins a commit of such a block
 * in the chunk. The chunk is added whatever the result. `options` may be NULL if the chunk is
 * committed already. */
enum mtp_commit_result mtp_heap_add(struct mtp_heap *heap, struct mtp_link *spares,
                                    struct mtp_chunk *chunk, const struct mtp_shape *shape,
                                    const struct mtp_commit_options *options,
                                    struct mtp_commit *commit);

/* ---- Shrinking ---- */

/* Removes a chunk from the heap. `span` is a taken span that covers all of it, and is destroyed. */
void mtp_heap_remove(struct mtp_heap *heap, struct mtp_span *span);

/* What mtp_heap_take_unused() takes. Each choice includes the ones before it. */
enum mtp_unused_choice {
    MTP_UNUSED_EMPTY,  /* virtual chunks with nothing committed */
    MTP_UNUSED_DIRECT, /* direct chunks whose blocks have been freed */
    MTP_UNUSED_STALE,  /* memory that has stayed free since a search marked it */
    MTP_UNUSED_ANY     /* all free chunks and granules */
};

/* The request and the result of a search for memory to release. The caller sets `owner`,
 * `shortest`, `marks` and `wanted`, and zeroes the other fields. */
struct mtp_unused {
    struct mtp_link *chunks; /* spans that each cover a whole chunk */
    struct mtp_link *spans;  /* spans of whole granules, to be decommitted */
    struct mtp_owner *owner; /* take its pending extents, instead of quarantined ones */
    size_t shortest;         /* take no granules from an extent shorter than this */
    bool marks;              /* mark free memory that is not stale yet, for the next search */
    size_t wanted;           /* stop at this many bytes, except for empty and direct chunks */
    size_t found;            /* the committed bytes that have been taken */
};

/* Takes unused memory out of the heap, and adds it to `unused`. It visits only the holes that have
 * something to release and, for MTP_UNUSED_ANY, the quarantined extents. `unused->owner` must be
 * NULL for any other choice. */
void mtp_heap_take_unused(struct mtp_heap *heap, enum mtp_unused_choice choice,
                          struct mtp_unused *unused);
/* Removes the next chunk of `unused` from the heap and returns it, or returns NULL. */
struct mtp_chunk *mtp_unused_pop_chunk(struct mtp_heap *heap, struct mtp_unused *unused);
/* Gives back all that is left in `unused`. Granules that the caller has decommitted meanwhile
 * become decommitted extents. */
void mtp_heap_restore_unused(struct mtp_unused *unused);

/* Takes the whole pieces in every hole, and every pending extent of `owner`, of at least `shortest`
 * bytes. Returns a list of spans, whose `owner` is set if they were pending. The heap must use
 * virtual memory. */
struct mtp_link *mtp_heap_take_idle(struct mtp_heap *heap, struct mtp_owner *owner,
                                    size_t shortest);
/* Gives back `part`, which is all or one end of a span from mtp_heap_take_idle(), to its former
 * owner. If there is no metadata to split the span, the end stays in it. */
void mtp_heap_return_idle(struct mtp_span *span, struct mtp_range part);
/* Gives back a span from mtp_heap_take_idle() as mtp_heap_restore() does. It becomes free for
 * everyone, so the device must have finished with it. */
void mtp_heap_restore_idle(struct mtp_span *span);

/* ---- Quarantine ---- */

/* To empty a window of addresses, a drain (supply/drain.c) must stop its free memory from being
 * reused. It quarantines that memory by making it pending for the owner `quarantined`, on whose
 * behalf no request is ever made. */

struct mtp_heap_entry;

/* Quarantines a hole that a visit has reported. Returns false if the hole is no longer there. */
bool mtp_heap_quarantine(struct mtp_heap *heap, const struct mtp_heap_entry *hole);
/* Sets the window. A span in it that is given back without an owner is quarantined at once, because
 * its thread might otherwise reuse the hole before a visit saw it. To close the window, set an
 * empty one before the last call to mtp_heap_end_quarantine(). */
void mtp_heap_set_window(struct mtp_heap *heap, struct mtp_range window);

/* Whether an address is in the window. A chunk that was added after the window was set is excluded,
 * even if it fills a gap in the window, because new blocks need somewhere to go. The loads may mix
 * two windows, which only quarantines one block too many or too few. */
static inline bool mtp_heap_window_has(const struct mtp_heap *heap, uintptr_t address,
                                       uint32_t chunk_birth)
{
    return address - load_relaxed(&heap->window_start) < load_relaxed(&heap->window_size) &&
           chunk_birth != load_relaxed(&heap->window_number);
}

/* Whether a taken span starts in the window, in a chunk that a drain can release. */
static inline bool mtp_heap_window_has_span(const struct mtp_heap *heap,
                                            const struct mtp_span *span)
{
    return span->chunk->use == MTP_CHUNK_SHARED &&
           mtp_heap_window_has(heap, span->base, span->chunk->birth);
}

/* A thread that has just quarantined something must call this, and end the quarantine itself if the
 * result is true. A drain closes the window before it ends the quarantine, so either the drain
 * finds the quarantined memory, or this call sees the closed window. */
bool mtp_heap_window_has_closed(struct mtp_heap *heap);
/* Turns all quarantined extents back into holes. */
void mtp_heap_end_quarantine(struct mtp_heap *heap);

/* ---- Arenas ---- */

/* Moves the free memory of each NUMA node into one arena, so that holes in different arenas can
 * merge. The pending extents of the shape's owner move too. `shape` may be NULL. */
void mtp_heap_gather(struct mtp_heap *heap, const struct mtp_shape *shape);
/* Whether the caller's home arena keeps both lending and borrowing, so that growing would be better
 * than borrowing again. Returning true resets the counts behind it. */
bool mtp_heap_home_should_grow(struct mtp_heap *heap);

/* Repairs a heap in the child of a fork. Call it before any other use of the heap. */
void mtp_heap_after_fork(struct mtp_heap *heap);
/* Finishes the delayed frees, and drops from the lists any that cannot be finished for lack of
 * metadata. The child of a fork calls this before it gives back every span that nobody uses, since
 * a span that was still listed would be given back twice. */
void mtp_heap_forget_delayed_frees(struct mtp_heap *heap);

/* ---- Inspecting ---- */

/* These read counters without holding an arena, so they are approximate while other threads work.
 * The free bytes include pending extents. The bytes ever freed wrap around. */
size_t mtp_heap_free_bytes(struct mtp_heap *heap);
size_t mtp_heap_taken_bytes(struct mtp_heap *heap);
size_t mtp_heap_bytes_ever_freed(struct mtp_heap *heap);

struct mtp_heap_stats {
    size_t taken;
    size_t in_flight; /* the part of `taken` that is being committed, moved or released */
    size_t pending;   /* includes freed direct chunks */
    size_t free;      /* in holes */
    size_t holes;
    size_t smallest_hole;
    size_t largest_hole;
};

/* Adds the heap's statistics to `stats`. It holds each arena once, and walks no extents. */
void mtp_heap_add_stats(struct mtp_heap *heap, struct mtp_heap_stats *stats);

/* An extent or a span, as it was at some moment. */
struct mtp_heap_entry {
    struct mtp_range range;
    struct mtp_span *span;       /* NULL for an extent; the descriptor may have been reused */
    struct mtp_extent_data data; /* of an extent */
    enum mtp_extent_kind kind;
    struct mtp_owner *owner; /* of a pending extent */
    bool has_memory;
    uint8_t arena;           /* the number of an extent's arena */
    struct mtp_chunk *chunk; /* may have been freed, so use the copied fields below */
    struct mtp_range chunk_range;
    enum mtp_chunk_use chunk_use;
    uint32_t chunk_birth;
};

/* These call `visit` for each extent and span, for each extent, or for each span, in no particular
 * order and with no arena held. While other threads work, an address may be missed or seen
 * twice. */
typedef void mtp_visitor(void *context, const struct mtp_heap_entry *entry);
void mtp_heap_visit(struct mtp_heap *heap, mtp_visitor *visit, void *context);
void mtp_heap_visit_extents(struct mtp_heap *heap, mtp_visitor *visit, void *context);
void mtp_heap_visit_spans(struct mtp_heap *heap, mtp_visitor *visit, void *context);

/* Reports how many free bytes that `owner` may use lie directly before and after a taken span, in
 * the span's arena. */
void mtp_heap_adjacent_free(struct mtp_heap *heap, struct mtp_span *span, struct mtp_owner *owner,
                            size_t *before, size_t *after);

/* Checks every arena. Returns the first invariant that does not hold, or NULL if all do. */
const char *mtp_heap_check(struct mtp_heap *heap);

#endif
