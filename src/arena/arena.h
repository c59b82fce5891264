/* An arena is a best-fit heap of spans, as plain single-threaded code. undo.h has the rules that it
 * follows, operations.h what can be asked of it, and heap/check.c its invariants.
 *
 * A *segment* is the part of a chunk that lies in one arena: all of it, until arenas lend to each
 * other. Its spans tile it, and form a ring with a descriptor that stands for the segment:
 *
 *   .-> segment <-> block <-> hole <-> block <-> claim <-> vacant <-.
 *   '---------------------------------------------------------------' */
#ifndef MTP_ARENA_ARENA_H
#define MTP_ARENA_ARENA_H

#include "arena/claimant.h"
#include "arena/index.h"

/* The same in all arenas of a heap. */
struct mtp_arena_settings {
    size_t alignment;    /* of every span's base and size */
    size_t granule;      /* in which pages come and go; 0 without virtual memory */
    size_t listed_below; /* see mtp_hole_is_returnable() */
    bool is_on_nodes;    /* a page lies on the NUMA node of the thread that first touches it */
};

struct mtp_arena {
    _Atomic uint64_t hold;                 /* see heap/hold.c */
    _Atomic(struct mtp_arena *) *siblings; /* the heap's arenas, by number */

    /* The holder's. */
    struct mtp_log *log; /* its own, or that of an arena that is held with it */
    struct mtp_arena_settings settings;
    uint8_t number; /* in its heap */
    uint8_t number_in_pool;
    struct mtp_span *spares;
    struct mtp_span *strays; /* spares of another origin, which wait to go back there */
    size_t taken_bytes;
    size_t hole_count;
    size_t claimed_bytes; /* and spent ones */
    size_t vacant_bytes;
    size_t total_bytes;
    struct mtp_span *segments; /* a treap */
    struct mtp_span_list returnable;
    struct mtp_span_list spent;

    /* Hints. They are not logged, and anyone may peek at them. */
    size_t bytes_ever_freed;
    size_t spare_count;              /* with the strays */
    struct mtp_index *crowded_index; /* has a bin to subdivide */
    size_t crowded_key;

    struct mtp_index holes;
    struct mtp_index vacant;

    /* heap/lending.c's. */
    _Atomic size_t loans MTP_OWN_LINE; /* spans that its threads have taken from other arenas */
    _Atomic bool has_lent;             /* it lost a segment, and has not grown since */

    struct mtp_log own_log MTP_OWN_LINE;
};

/* Whether any descriptor at all is one of the arena's spans. */
MTP_ALWAYS_INLINE bool mtp_arena_has(const struct mtp_arena *arena, const struct mtp_span *span)
{
    union mtp_span_status status = mtp_span_peek(span);
    return status.arena == arena->number + 1 && status.kind != MTP_SPAN_SPARE &&
           status.kind != MTP_SPAN_SEGMENT;
}

/* The segment that starts at an address or nearest below it, or NULL. */
MTP_ALWAYS_INLINE struct mtp_span *mtp_segment_up_to(const struct mtp_arena *arena,
                                                     uintptr_t address)
{
    return mtp_treap_before(arena->segments, 0, address + 1);
}

MTP_ALWAYS_INLINE struct mtp_span *mtp_segment_around(const struct mtp_arena *arena,
                                                      uintptr_t address)
{
    struct mtp_span *segment = mtp_segment_up_to(arena, address);
    return segment && address < mtp_span_end(segment) ? segment : NULL;
}

/* The segment that holds an address, or else the next one. */
MTP_ALWAYS_INLINE struct mtp_span *mtp_segment_from(const struct mtp_arena *arena,
                                                    uintptr_t address)
{
    struct mtp_span *segment = mtp_segment_around(arena, address);
    return segment ? segment : mtp_treap_from(arena->segments, 0, address);
}

/* For a span or a segment. */
MTP_ALWAYS_INLINE bool mtp_span_is_whole_chunk(const struct mtp_span *span)
{
    return span->size == mtp_range_size(span->chunk->usable);
}

#endif
