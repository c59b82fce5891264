/* A span is a run of addresses that has been taken out of the heap: a large block, a slab, or
 * memory on its way to or from the back end. Span descriptors are type-stable, so a thread may
 * safely read one through a stale pointer, and detect from its fields that it has been reused. */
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
    /* The block is free, but there was no metadata to queue it: see stream/stranded.c. */
    MTP_STATE_STRANDED = 0x7ffe,
    MTP_STATE_STRANDED_SEEN = 0x7fff,
    /* A flag that is added to a tag: the block has a use list, so its free takes the slow path. */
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

struct mtp_owner;
struct mtpool_graph_pool;

/* A span's descriptor. The first cache line belongs to the thread that took the span, although
 * visits read `base`, `size` and `chunk`, and a handover may change `arena`. The second line
 * describes the span's blocks to any thread that looks up an address: see block.h. There, a large
 * block looks like a slab with one block. */
struct mtp_span {
    uintptr_t base;
    size_t size;
    struct mtp_chunk *chunk;
    struct mtp_owner *owner; /* of the pending extent it came from, or of its capture */
    struct mtp_link link;
    _Atomic uint8_t arena;         /* 1 + the arena to give it back to; 0 in a spare */
    _Atomic bool lacks_memory;     /* part of it is decommitted, or is an alias */
    uint8_t origin;                /* the arena whose spare it becomes: see descriptor.h */
    uint32_t swept_in_page;        /* used by the sweep in descriptor.c */
    uint32_t epoch;                /* of a delayed free, or of a graph pool's block */
    _Atomic uint64_t purged_pages; /* of a slab: see slab/purge.h */

    /* A cache hit reads only this line. */
    _Atomic uintptr_t address MTP_OWN_LINE;
    _Atomic size_t block_size;
    _Atomic(mtp_state *) states; /* NULL in a slab that keeps none */
    _Atomic(void *) detail;      /* a slab's descriptor, or a large block's use list */
    _Atomic(struct mtpool_graph_pool *) graph; /* the graph pool that it belongs to, or NULL */
    _Atomic uint32_t count;                    /* of blocks; 0 while unpublished */
    _Atomic uint32_t generation;               /* incremented when the span is unpublished */
    _Atomic uint32_t exported_in; /* one more than the generation at the last mtpool_export() */
    _Atomic bool is_lent;         /* the block is a chunk of a private pool */
    mtp_state own_state;          /* the state of a large block */
    _Atomic uint8_t size_class;
};

static inline uintptr_t mtp_span_end(const struct mtp_span *span)
{
    return span->base + span->size;
}

static inline struct mtp_range mtp_span_range(const struct mtp_span *span)
{
    return (struct mtp_range){span->base, mtp_span_end(span)};
}

static inline bool mtp_span_is_direct(const struct mtp_span *span)
{
    return span->chunk->use == MTP_CHUNK_DIRECT;
}

/* Returns the number of the arena that a taken span should be given back to. */
static inline unsigned mtp_span_arena_number(const struct mtp_span *span)
{
    return load_acquire(&span->arena) - 1U; /* pairs with the swap in move_span() */
}

#endif
