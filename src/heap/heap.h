/* The heap: the shared best-fit coalescing pool of spans. It never calls the back end; it says
 * when it has no room, and the pool brings it chunks and takes them away.
 *
 * A call waits for another thread until its deadline. Without one it waits for a short bound at
 * most, unless it says otherwise. */
#ifndef MTP_HEAP_HEAP_H
#define MTP_HEAP_HEAP_H

#include "base/meta.h"
#include "base/wait.h"
#include "heap/span.h"

enum {
    MTP_MAX_ARENAS = 128
};

struct mtp_arena;
struct mtp_claims;
struct mtp_segment;

/* Someone for whom freed spans are set aside, such as a stream whose work may still touch them.
 * A span is stamped with the claimant's open epoch when it is given back. Once that epoch is done
 * it passes to the heir, or to everyone. */
struct mtp_claimant {
    _Atomic uint32_t open_epoch;
    _Atomic uint32_t first_undone_epoch;
    _Atomic bool unfenced; /* something was given to the open epoch */
    bool reuses;           /* it may take its own spans again before their epoch is done */

    /* What has been given since the last fence or synchronize, so that the pool knows when the next
     * is due. A claimant that fences and reuses its own has no need of it. */
    bool counts_backlog;
    _Atomic size_t backlog_blocks;
    _Atomic size_t backlog_bytes;

    _Atomic(struct mtp_claimant *) heir;
    struct mtp_claims *claims[MTP_MAX_ARENAS]; /* each belongs to that arena */
};

static inline void mtp_claimant_mark_unfenced(struct mtp_claimant *claimant)
{
    if (!atomic_load(&claimant->unfenced))
        atomic_store(&claimant->unfenced, true);
}

static inline void mtp_claimant_add_backlog(struct mtp_claimant *claimant, size_t blocks,
                                            size_t bytes)
{
    add_relaxed(&claimant->backlog_blocks, blocks);
    add_relaxed(&claimant->backlog_bytes, bytes);
}

static inline void mtp_claimant_clear_backlog(struct mtp_claimant *claimant)
{
    store_relaxed(&claimant->backlog_blocks, 0);
    store_relaxed(&claimant->backlog_bytes, 0);
}

/* Whatever gives memory to the open epoch calls this afterwards: spans, magazines and tickets. */
static inline void mtp_claimant_note_given(struct mtp_claimant *claimant, size_t blocks,
                                           size_t bytes)
{
    mtp_claimant_mark_unfenced(claimant);
    if (unlikely(claimant->counts_backlog))
        mtp_claimant_add_backlog(claimant, blocks, bytes);
}

/* Returns the epoch that it closed. */
static inline uint32_t mtp_claimant_close_epoch(struct mtp_claimant *claimant)
{
    return atomic_fetch_add(&claimant->open_epoch, 1);
}

struct mtp_heap {
    _Atomic(struct mtp_arena *) arenas[MTP_MAX_ARENAS];
    _Atomic uint32_t epochs_finished; /* moves on when any claimant finishes an epoch */
    struct mtp_meta *meta;
    size_t alignment;    /* of every span's base and size */
    size_t granule;      /* in which pages come and go; 0 without virtual memory */
    size_t listed_below; /* see mtp_hole_is_listed() */

    struct mtp_stack spare_spans MTP_OWN_LINE;
    _Atomic uint32_t moves;          /* of spans from one arena to another */
    _Atomic size_t bytes_in_transit; /* taken, but leased or on their way to the back end */
    _Atomic size_t loans_owed;       /* see mtp_arena_note_loan() */
    _Atomic bool scattered;          /* more than one arena may have segments */
};

/* `heap` is zeroed. False for lack of metadata. */
bool mtp_heap_init(struct mtp_heap *heap, struct mtp_meta *meta, size_t alignment,
                   size_t granularity);

/* What a request needs. Size and alignment are multiples of the heap's alignment. */
struct mtp_shape {
    size_t size;
    size_t alignment;
    struct mtp_claimant *claimant; /* whose claimed spans will do too; may be NULL */
    /* A second such claimant. With one, their spans are preferred to those free for anyone. */
    struct mtp_claimant *graph_claimant;
};

enum mtp_effort {
    MTP_AT_HOME,    /* the best fit in the thread's own arena */
    MTP_THOROUGH,   /* every arena, and runs of claimed and free spans */
    MTP_EXHAUSTIVE, /* and every hole that is long enough, for one that is aligned */
};

/* Takes a span with memory behind all of it, or gives NULL. Its `claimant` is NULL unless it
 * includes claimed memory. */
struct mtp_span *mtp_heap_take(struct mtp_heap *heap, const struct mtp_shape *shape,
                               enum mtp_effort effort, mtp_deadline deadline);

/* The same, at home, for a shape with the heap's alignment and no graph claimant. */
struct mtp_span *mtp_heap_take_simple(struct mtp_heap *heap, size_t size,
                                      struct mtp_claimant *claimant);

/* Gives a taken span back, for `claimant` or, with NULL, for anyone. It cannot fail. */
void mtp_heap_give(struct mtp_heap *heap, struct mtp_span *span, struct mtp_claimant *claimant);

/* ---- Growing ---- */

/* A span that has vacant pages, taken with the rest of the granules that it touches, so that the
 * holder can commit `range` with no arena locked and nobody else doing the same:
 *
 *   before   | block | hole |             vacant                |
 *   leased   | block |     span      | margin |     vacant      |
 *                    '-------- range ---------'
 */
struct mtp_lease {
    struct mtp_span *span;
    struct mtp_span *margins[2]; /* before and after; either may be NULL */
    struct mtp_range range;
    struct mtp_link *spares; /* descriptors, for cutting it up again if the commit fails */
};

struct mtp_lease_terms {
    size_t room;            /* the most vacant bytes that it may have */
    size_t ahead;           /* vacant bytes to take beyond the span, where they are free */
    size_t ahead_alignment; /* a power of two that the end of those rounds up to */
};

enum mtp_lease_result {
    MTP_LEASED,
    MTP_NO_SITE,
    MTP_NO_ROOM
};

/* With MTP_AT_ONCE it looks in the thread's own arena alone. */
enum mtp_lease_result mtp_heap_lease(struct mtp_heap *heap, const struct mtp_shape *shape,
                                     const struct mtp_lease_terms *terms, mtp_deadline deadline,
                                     struct mtp_lease *lease);
/* Exactly the span that starts at `address`. `neighbour`, if known, ends there. */
enum mtp_lease_result mtp_heap_lease_at(struct mtp_heap *heap, const struct mtp_shape *shape,
                                        uintptr_t address, struct mtp_span *neighbour, size_t room,
                                        struct mtp_lease *lease);
/* The holder keeps the span if its pages were committed. If not, this waits for the arena. */
void mtp_heap_end_lease(struct mtp_heap *heap, struct mtp_lease *lease, bool committed);

/* The metadata for one more chunk, taken before the back end is asked. NULL for lack of it. */
struct mtp_segment *mtp_segment_create(struct mtp_heap *heap);
void mtp_segment_destroy(struct mtp_heap *heap, struct mtp_segment *segment);

/* Adds a chunk. With a shape it leases from it before anyone else can. */
enum mtp_lease_result mtp_heap_add(struct mtp_heap *heap, struct mtp_segment *segment,
                                   struct mtp_chunk *chunk, const struct mtp_shape *shape,
                                   const struct mtp_lease_terms *terms, struct mtp_lease *lease);

/* ---- Changing a taken span; each is false, and changes nothing, if the arena is stalled ---- */

/* `extra` is a taken span that starts where `span` ends. */
bool mtp_heap_extend(struct mtp_heap *heap, struct mtp_span *span, struct mtp_span *extra);
bool mtp_heap_shorten(struct mtp_heap *heap, struct mtp_span *span, size_t size,
                      struct mtp_claimant *claimant);

/* ---- Epochs ---- */

/* Declares a claimant's epochs done up to this one. Arenas notice when they are next used. */
void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_claimant *claimant, uint32_t epoch);
/* Waits until every arena has noticed, and has emptied its inbox. */
void mtp_heap_settle(struct mtp_heap *heap, mtp_deadline deadline);

/* ---- Shrinking ---- */

/* Each includes those before it. */
enum mtp_unused_choice {
    MTP_UNUSED_EMPTY, /* ranges with nothing committed */
    MTP_UNUSED_SPENT, /* direct chunks whose blocks have been freed */
    MTP_UNUSED_STALE, /* what was already free at the last such call */
    MTP_UNUSED_ANY
};

/* Memory taken out of the heap to be given back: whole chunks, and spans of whole granules. */
struct mtp_unused {
    struct mtp_link *segments;
    struct mtp_link *spans;
    size_t wanted;
    size_t found; /* bytes with memory behind them */
};

/* It looks only at holes that have something to give back. */
void mtp_heap_take_unused(struct mtp_heap *heap, enum mtp_unused_choice choice,
                          mtp_deadline deadline, struct mtp_unused *unused);
/* Gives the next whole chunk of a batch, and forgets it. */
struct mtp_chunk *mtp_unused_pop_chunk(struct mtp_heap *heap, struct mtp_unused *unused);
/* Puts back the rest. Spans that have been decommitted meanwhile are vacant from then on. */
void mtp_heap_restore_unused(struct mtp_heap *heap, struct mtp_unused *unused);

/* Moves everything to the fullest arena, so that holes merge across the cuts between arenas. */
void mtp_heap_gather(struct mtp_heap *heap, mtp_deadline deadline);
/* Whether the caller's arena keeps passing memory to and fro with others, so that it would do
 * better to grow than to borrow again. True once for each time that it happens. */
bool mtp_heap_home_is_short(struct mtp_heap *heap);
/* A stalled arena's holder has most often just been preempted, and runs again once the threads that
 * need its memory stand aside. This waits out the first 10 ms of a stall, and says whether it did.
 */
bool mtp_heap_outwait_preemption(struct mtp_heap *heap);
/* Bytes in taken spans, as of a moment ago. */
size_t mtp_heap_taken_bytes(struct mtp_heap *heap);
/* It wraps around. */
size_t mtp_heap_bytes_ever_freed(struct mtp_heap *heap);

/* ---- Looking inside; these wait ---- */

struct mtp_heap_figures {
    size_t taken;
    size_t in_transit;
    size_t claimed; /* or spent */
    size_t free;
    size_t holes;
    size_t smallest_hole;
    size_t largest_hole;
};

/* Adds the heap's figures to those given, without a walk. A stalled arena is left out. */
void mtp_heap_add_figures(struct mtp_heap *heap, mtp_deadline deadline,
                          struct mtp_heap_figures *figures);

/* Walks everything, and names the first invariant that does not hold. NULL if all do. */
const char *mtp_heap_check(struct mtp_heap *heap);

/* `visit` runs with an arena held, on every span, in address order within a segment. */
typedef void mtp_span_visitor(void *context, struct mtp_span *span);
void mtp_heap_visit(struct mtp_heap *heap, mtp_span_visitor *visit, void *context);

/* The free bytes on each side of a taken span that `claimant` could use with it. */
void mtp_heap_adjacent_free(struct mtp_heap *heap, struct mtp_span *span,
                            struct mtp_claimant *claimant, size_t *before, size_t *after);

/* ---- Fork ---- */

void mtp_heap_before_fork(struct mtp_heap *heap);
void mtp_heap_after_fork_in_parent(struct mtp_heap *heap);
/* By any thread. The one that forked then calls the next. */
void mtp_heap_after_fork_in_child(struct mtp_heap *heap);
void mtp_heap_end_forking(void);

#endif
