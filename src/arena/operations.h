/* What can be asked of an arena. Each operation takes a struct with its input, above a blank line,
 * and its output, below. heap/hold.h runs them. */
#ifndef MTP_ARENA_OPERATIONS_H
#define MTP_ARENA_OPERATIONS_H

#include "arena/arena.h"

/* What a request needs. Size and alignment are multiples of the heap's alignment. */
struct mtp_shape {
    size_t size;
    size_t alignment;
    struct mtp_claimant *claimant; /* whose claims will do too; may be NULL */
    /* A second such claimant. With one, their spans are preferred to those free for anyone. */
    struct mtp_claimant *graph_claimant;
};

enum mtp_effort {
    MTP_AT_HOME,     /* the best fit in the thread's own arena */
    MTP_THOROUGH,    /* every arena on its node, and the likeliest runs of claims and holes */
    MTP_ON_ANY_NODE, /* the same on every node */
    MTP_EXHAUSTIVE,  /* many more runs, and many holes that are long enough, for an aligned one */
};

enum mtp_result {
    MTP_DONE,
    MTP_NOT_FOUND,
    MTP_OVER_ROOM,    /* a lease would need more pages than it may have */
    MTP_NEEDS_SPARES, /* nothing was done */
    MTP_ELSEWHERE,    /* the span has moved to another arena */
    MTP_UNFINISHED,   /* run it again */
    /* Only heap/hold.c sees these. */
    MTP_ROBBED,
    MTP_SECOND_IS_LOST
};

typedef enum mtp_result mtp_operation(struct mtp_arena *arena, void *arguments);

/* ---- take.c ---- */

struct mtp_taking {
    struct mtp_shape shape;
    enum mtp_effort effort;

    struct mtp_span *span;
};

MTP_REVOCABLE mtp_operation mtp_arena_take;
/* The same, at home, for a shape with the heap's alignment and no graph claimant. */
MTP_REVOCABLE mtp_operation mtp_arena_take_simple;

struct mtp_lease_terms {
    size_t room;            /* the most vacant bytes that it may have */
    size_t ahead;           /* vacant bytes to take beyond the block, where they are free */
    size_t ahead_alignment; /* a power of two that the end of those rounds up to */
    /* Streams that keep their blocks would grow by turns at one end, and no stream's free blocks
     * would be neighbours. With this, only ranges that were added for this claimant will do. */
    struct mtp_claimant *grower;
};

/* How much of the vacant addresses `beyond` a lease it takes too. */
MTP_ALWAYS_INLINE size_t mtp_bytes_ahead(const struct mtp_lease_terms *terms, uintptr_t block_end,
                                         struct mtp_range beyond, size_t vacant_bytes,
                                         size_t granule)
{
    beyond.end = min_size(beyond.end, align_up(block_end + terms->ahead, terms->ahead_alignment));
    return align_down(min_size(mtp_range_size(beyond), terms->room - vacant_bytes), granule);
}

struct mtp_leasing {
    struct mtp_shape shape;
    struct mtp_lease_terms terms;
    uintptr_t address;       /* of the block; 0 for wherever fits best */
    struct mtp_span *anchor; /* with an address: any descriptor that may be near it, or NULL */
    size_t spares;           /* that the caller has; MTP_UNFINISHED asks for more */

    struct mtp_span *span;
    struct mtp_range block;
};

MTP_REVOCABLE mtp_operation mtp_arena_lease;

/* ---- give.c ---- */

struct mtp_giving {
    struct mtp_span *span;
    struct mtp_claimant *claimant;
    /* mtp_arena_give() needs no more. */
    struct mtp_range part;  /* the whole span, or either end of it, which then keeps the rest */
    struct mtp_span *spare; /* for an end */
    bool is_vacant;
};

MTP_REVOCABLE mtp_operation mtp_arena_give;
MTP_REVOCABLE mtp_operation mtp_arena_give_part;

struct mtp_extending {
    struct mtp_span *span;
    struct mtp_span *extra; /* taken too, and starts where `span` ends */
};

MTP_REVOCABLE mtp_operation mtp_arena_extend;

/* Passes on the claims whose epochs are done. */
struct mtp_collecting {
    struct mtp_claimant *claimant;

    struct mtp_claimant *heir;
    size_t spans;
    size_t bytes;
};

MTP_REVOCABLE mtp_operation mtp_arena_collect;

/* ---- chunks.c ---- */

/* The chunk comes in as one taken span. */
struct mtp_adding {
    struct mtp_chunk *chunk;
    struct mtp_span *spares[2];

    struct mtp_span *span;
};

MTP_REVOCABLE mtp_operation mtp_arena_add;

/* Each includes those before it. */
enum mtp_unused_choice {
    MTP_UNUSED_EMPTY, /* ranges with nothing committed */
    MTP_UNUSED_SPENT, /* direct chunks whose blocks have been freed */
    MTP_UNUSED_STALE, /* what was already free at the last such call */
    MTP_UNUSED_ANY
};

/* Where a search for unused memory has got to. All zeroes starts one. */
struct mtp_unused_cursor {
    size_t listed_seen;
    size_t most_listed;    /* other threads may keep adding to the list */
    struct mtp_span *rest; /* of the hole that it was in */
    struct mtp_span *next_withheld;
    size_t next_withheld_size;
    bool is_past_withheld;
    size_t key;
    uintptr_t base;
};

/* Takes the next piece of memory that can go back to the back end, and says MTP_UNFINISHED until
 * there is no more. */
struct mtp_finding_unused {
    enum mtp_unused_choice choice;
    size_t wanted;
    size_t shortest;               /* of the free spans to take pages from */
    uint32_t search;               /* tells it from recent others; not 0 */
    struct mtp_claimant *withheld; /* whose claims are unused too; may be NULL */
    struct mtp_unused_cursor from;

    struct mtp_unused_cursor next;
    struct mtp_span *span; /* taken, or NULL */
    bool is_chunk;         /* it is a whole one */
    bool is_vacant;
};

MTP_REVOCABLE mtp_operation mtp_arena_find_unused;

/* Parks a hole with a claimant. */
struct mtp_withholding {
    struct mtp_span *span;  /* any descriptor */
    struct mtp_range range; /* where the hole was seen */
    struct mtp_claimant *claimant;
};

MTP_REVOCABLE mtp_operation mtp_arena_withhold;

/* Forgets a chunk that is one taken span. */
MTP_REVOCABLE mtp_operation mtp_arena_remove;

/* ---- segments.c ---- */

/* Chooses a stretch of addresses around a taken span, to hand to another arena. */
struct mtp_choosing_stretch {
    struct mtp_span *span;

    struct mtp_span *first;
    struct mtp_range range;
};

MTP_REVOCABLE mtp_operation mtp_arena_choose_stretch;

/* Finds the next segment that is only part of its chunk. */
struct mtp_finding_cut {
    uintptr_t from;

    struct mtp_range range; /* after MTP_UNFINISHED, empty and where to go on */
};

MTP_REVOCABLE mtp_operation mtp_arena_find_cut;

/* Moves the first few spans of a range from one arena to another, with both held. */
struct mtp_moving {
    struct mtp_arena *from;
    struct mtp_arena *to;
    struct mtp_range range;
    struct mtp_span *first; /* a guess at the span where it starts; needless at a segment's start */

    uintptr_t reached;
    size_t spans;
    /* One whose claims must be collected, or given an index in `to`, before they can move. */
    struct mtp_claimant *obstacle;
};

MTP_REVOCABLE mtp_operation mtp_arena_move;

/* ---- stock.c ---- */

enum {
    MTP_SPARES_A_BATCH = 32
};

struct mtp_spares {
    size_t count;
    struct mtp_span *spans[MTP_SPARES_A_BATCH];
};

/* The batch is the input of the first, and the output of the second, which sheds strays before
 * spares. */
MTP_REVOCABLE mtp_operation mtp_arena_stock;
MTP_REVOCABLE mtp_operation mtp_arena_shed;

/* For the crowded bin; the argument is a zeroed subdivision. MTP_NOT_FOUND leaves it unused. */
MTP_REVOCABLE mtp_operation mtp_arena_subdivide;

/* ---- look.c ---- */

struct mtp_heap_figures {
    size_t taken;
    size_t in_transit;
    size_t claimed; /* or spent */
    size_t free;
    size_t holes;
    size_t smallest_hole;
    size_t largest_hole;
};

/* They are its output. */
MTP_REVOCABLE mtp_operation mtp_arena_count;

/* A span as it was while its arena was held. */
struct mtp_span_copy {
    struct mtp_span *span; /* its descriptor, which may have moved on since */
    struct mtp_range range;
    struct mtp_range chunk;
    struct mtp_claimant *claimant;
    enum mtp_span_kind kind;
    enum mtp_chunk_use chunk_use;
    uint32_t chunk_birth;
    bool has_memory; /* at its start; a lease or an alias is taken, and may have none */
};

enum {
    MTP_COPIES_A_STEP = 32
};

struct mtp_walk_cursor {
    uintptr_t address;
    struct mtp_span *anchor; /* any descriptor that may be just before it, or NULL */
};

struct mtp_walking {
    struct mtp_walk_cursor from;

    struct mtp_walk_cursor next;
    size_t count;
    struct mtp_span_copy copies[MTP_COPIES_A_STEP];
};

MTP_REVOCABLE mtp_operation mtp_arena_walk;

struct mtp_measuring_neighbours {
    struct mtp_span *span;
    struct mtp_claimant *claimant;

    size_t before;
    size_t after;
};

MTP_REVOCABLE mtp_operation mtp_arena_measure_neighbours;

#endif
