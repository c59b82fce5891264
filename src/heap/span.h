/* A span is a run of addresses that has been taken out of the heap: a large block, a slab, or
 * memory on its way to or from the back end. Its descriptor is type-stable, so a thread may follow
 * a stale pointer to one and find out by reading it. */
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

struct mtp_owner;
struct mtpool_graph_pool;

/* The atomic fields are published, for frees to read: to them a large block is a slab of one. The
 * rest are its holder's, though a visit reads the first three. */
struct mtp_span {
    uintptr_t base;
    size_t size;
    struct mtp_chunk *chunk;
    struct mtp_owner *owner; /* if it had a pending extent in it */
    struct mtp_link link;
    _Atomic uint8_t arena;     /* that it should go back to, from 1; 0 while it is no span */
    _Atomic bool lacks_memory; /* some of it is decommitted, or an alias */
    uint8_t origin;            /* the number of the arena that it was issued to: see descriptor.h */
    uint32_t swept_in_page;    /* for descriptor.c */
    uint32_t epoch;            /* while it is a delayed free: see give.c */
    _Atomic uint64_t purged_pages; /* of a slab: see slab/purge.h */

    /* All that a cache hit reads. */
    _Atomic uintptr_t address MTP_OWN_LINE;
    _Atomic size_t block_size;
    _Atomic(mtp_state *) states; /* NULL in a slab that keeps none */
    _Atomic(void *) detail;      /* a slab's descriptor, or a large block's list of uses */
    _Atomic(struct mtpool_graph_pool *) graph; /* whose chunk or block it is, or NULL */
    _Atomic uint32_t count;                    /* 0 while unpublished */
    _Atomic uint32_t generation;               /* moves on when the span is unpublished */
    _Atomic uint32_t exported_in; /* one more than the generation at the last mtpool_export() */
    mtp_state own_state;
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

static inline unsigned mtp_span_arena_number(const struct mtp_span *span)
{
    return load_acquire(&span->arena) - 1U; /* pairs with the swap in move_span() */
}

#endif
