/* A span is a run of addresses in one chunk: a hole, a large block, a slab, or address space with
 * no memory behind it. Its descriptor is type-stable, so a thread may follow a stale pointer to one
 * and find out by reading it. */
#ifndef MTP_ARENA_SPAN_H
#define MTP_ARENA_SPAN_H

#include "base/assert.h"
#include "chunk/chunk.h"

/* A block's state: free, or live with the tag of the stream that it was allocated on. */
typedef _Atomic uint16_t mtp_state;

enum {
    MTP_STATE_FREE = 0,
    MTP_TAG_PLAIN = 1,
    MTP_TAG_LAST = 0x7ffd,
    /* Free, but there was no metadata to queue it with: see stream/stranded.c. */
    MTP_STATE_STRANDED = 0x7ffe,
    MTP_STATE_STRANDED_SEEN = 0x7fff,
    /* Beside a tag: the block has a list of further uses, so its free takes the slow path. */
    MTP_STATE_HAS_USES = 0x8000
};

static inline bool mtp_state_is_tag(unsigned state)
{
    return state - MTP_TAG_PLAIN < MTP_TAG_LAST;
}

static inline unsigned mtp_state_tag(unsigned state)
{
    return state & ~(unsigned)MTP_STATE_HAS_USES;
}

enum mtp_span_kind {
    MTP_SPAN_SPARE,   /* a descriptor that is not in use */
    MTP_SPAN_TAKEN,   /* out of the heap, or on its way back */
    MTP_SPAN_HOLE,    /* free for anyone */
    MTP_SPAN_CLAIMED, /* free for its claimant alone, until its epoch is done */
    MTP_SPAN_PARKED,  /* claimed, and offered to nobody */
    MTP_SPAN_SPENT,   /* a direct chunk whose block has been freed */
    MTP_SPAN_VACANT,  /* whole granules of bare address space; no other free span has any */
    MTP_SPAN_SEGMENT  /* no span, but the head of a ring of them: see arena.h */
};

/* One word, so that one entry of the log covers it. */
union mtp_span_status {
    struct {
        uint8_t kind;
        uint8_t arena; /* from 1; 0 for none */
        bool is_direct;
        bool is_listed;
        uint32_t epoch; /* of a claim; in a listed hole, the last search that passed it over */
    };
    uint64_t word;
};

struct mtp_claimant;

/* The plain fields are the arena's, though the holder of a taken span may read its extent and use
 * its `link`. The atomic ones are published, for frees to read without the arena: to them a large
 * block is a slab of one. */
struct mtp_span {
    /* All that searching, splitting and merging holes read. */
    union {
        struct mtp_span *children[2]; /* NULL while it is in no index */
        struct mtp_link link;
    };
    union {
        size_t key; /* in its index: the largest block that it offers */
        struct mtp_span *next_spare;
    };
    uintptr_t base;
    size_t size;
    struct mtp_span *prev; /* neighbours by address */
    struct mtp_span *next;
    union mtp_span_status status;

    /* All that a cache hit reads, and the rest. */
    _Atomic uintptr_t address;
    _Atomic size_t block_size;
    union {
        struct {
            _Atomic(mtp_state *) states; /* NULL in a slab that keeps none */
            _Atomic(void *) detail;      /* a slab's descriptor, or a large block's list of uses */
        };
        struct { /* while it is free and `is_listed` */
            struct mtp_span *older;
            struct mtp_span *newer;
        };
    };
    _Atomic uint32_t count;      /* 0 while unpublished */
    _Atomic uint32_t generation; /* moves on when the span is unpublished */
    struct mtp_chunk *chunk;
    struct mtp_claimant *claimant; /* of a claim; of a taken span, if it had one in it */
    mtp_state own_state;
    _Atomic uint8_t size_class;
    uint8_t origin; /* the number of the arena that it was issued to: see heap/descriptor.h */
    uint32_t tally; /* for heap/descriptor.c */
} MTP_OWN_LINE;

_Static_assert(sizeof(struct mtp_span) == (size_t)2 * MTP_CACHE_LINE, "a line for each reader");

/* Spans in the order in which they came. All zeroes is an empty one. */
struct mtp_span_list {
    struct mtp_span *oldest;
    struct mtp_span *newest;
};

static inline uintptr_t mtp_span_end(const struct mtp_span *span)
{
    return span->base + span->size;
}

static inline struct mtp_range mtp_span_range(const struct mtp_span *span)
{
    return (struct mtp_range){span->base, mtp_span_end(span)};
}

MTP_ALWAYS_INLINE unsigned mtp_span_kind(const struct mtp_span *span)
{
    return span->status.kind;
}

MTP_ALWAYS_INLINE bool mtp_span_is_claimed(const struct mtp_span *span)
{
    return mtp_span_kind(span) == MTP_SPAN_CLAIMED || mtp_span_kind(span) == MTP_SPAN_PARKED;
}

/* For any descriptor, with no arena held. Only `is_direct` of a taken span is sure to last. */
MTP_ALWAYS_INLINE union mtp_span_status mtp_span_peek(const struct mtp_span *span)
{
    return (union mtp_span_status){.word = __atomic_load_n(&span->status.word, __ATOMIC_RELAXED)};
}

#endif
