/* A span is a run of addresses in one chunk: a hole, a large block, a slab, or address space with
 * no memory behind it. Its descriptor is type-stable, so a thread may follow a stale pointer to one
 * and find out by reading it. */
#ifndef MTP_HEAP_SPAN_H
#define MTP_HEAP_SPAN_H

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
    MTP_SPAN_TAKEN,   /* out of the heap, or on its way back */
    MTP_SPAN_HOLE,    /* free for anyone */
    MTP_SPAN_CLAIMED, /* free for its claimant alone, until its epoch is done */
    MTP_SPAN_PARKED,  /* claimed, and offered to nobody */
    MTP_SPAN_SPENT,   /* a direct chunk whose block has been freed */
    MTP_SPAN_VACANT   /* whole granules of bare address space; no other free span has any */
};

/* Rare properties, in one byte so that the common free tests them at once. */
enum {
    MTP_SPAN_DIRECT = 1,
    MTP_SPAN_UNBACKED = 2 /* vacant, or to be when it is given back */
};

struct mtp_claimant;

/* The plain fields are the arena's, except that the holder of a taken span owns `link`, `claimant`,
 * `epoch` and `flags`. The atomic ones are published, for frees to read without the arena: to
 * them a large block is a slab of one. */
struct mtp_span {
    /* All that a walk of the index reads. */
    union {
        struct mtp_span *children[2];
        struct mtp_link link;
    };
    struct mtp_span *parent;
    _Atomic size_t block_size; /* in a free span, its key in the index */
    uintptr_t base;
    size_t size;
    struct mtp_span *prev; /* neighbours by address; NULL at the ends of the segment */
    struct mtp_span *next;

    /* All that a cache hit reads, and the rest. */
    _Atomic uintptr_t address;
    union {
        struct {
            _Atomic(mtp_state *) states; /* NULL in a slab that keeps none */
            _Atomic(void *) detail;      /* a slab's descriptor, or a large block's list of uses */
        };
        struct { /* while `is_listed`: see holes.h */
            _Atomic(struct mtp_span *) next_listed;
            _Atomic(_Atomic(struct mtp_span *) *) listed_at;
        };
    };
    _Atomic uint32_t count;      /* 0 while unpublished */
    _Atomic uint32_t generation; /* moves on when the span is unpublished */
    _Atomic(struct mtp_chunk *) chunk;
    struct mtp_claimant *claimant;
    uint32_t epoch;
    uint32_t bin; /* of a free span, in its index */
    mtp_state own_state;
    _Atomic uint8_t size_class;
    _Atomic uint8_t arena;
    uint8_t kind;
    uint8_t flags;
    bool is_listed;
    bool stale; /* a whole plain chunk that was free at the last pass of decay */
} MTP_OWN_LINE;

_Static_assert(sizeof(struct mtp_span) == (size_t)2 * MTP_CACHE_LINE, "a line for each reader");

static inline uintptr_t mtp_span_end(const struct mtp_span *span)
{
    return span->base + span->size;
}

static inline struct mtp_range mtp_span_range(const struct mtp_span *span)
{
    return (struct mtp_range){span->base, mtp_span_end(span)};
}

static inline struct mtp_chunk *mtp_span_chunk(const struct mtp_span *span)
{
    return load_relaxed(&span->chunk);
}

static inline bool mtp_span_is_claimed(const struct mtp_span *span)
{
    return span->kind == MTP_SPAN_CLAIMED || span->kind == MTP_SPAN_PARKED;
}

#endif
