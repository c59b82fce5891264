/* A slab's descriptor, for this folder alone. slab.h has the rules for its status word. */
#ifndef MTP_SLAB_DESCRIPTOR_H
#define MTP_SLAB_DESCRIPTOR_H

#include "chunk/purged.h"
#include "slab/slab.h"

enum {
    MTP_SLAB_COUNT_MASK = 0xffff,
    MTP_SLAB_LISTED = 1 << 16,
    MTP_SLAB_ALIVE = 1 << 17,
    MTP_SLAB_DYING = 1 << 18,
    /* Hints for purging, which any take or give clears. */
    MTP_SLAB_SEEN = 1 << 19, /* by a pass that looks for stale slabs */
    MTP_SLAB_PURGED = 1 << 20,
    MTP_SLAB_HINTS = MTP_SLAB_SEEN | MTP_SLAB_PURGED,

    MTP_SLAB_WORD_BITS = 64,
    MTP_SLAB_MOST_WORDS = MTP_PAGE / MTP_TINY / MTP_SLAB_WORD_BITS
};

struct mtp_slab {
    struct mtp_link link;
    _Atomic uint32_t status;
    _Atomic uint8_t group;     /* of the shard that lists it */
    _Atomic uint8_t next_word; /* where a taker starts to look; a hint */
    _Atomic bool was_purged;   /* ever; this spares takers a look at the span */
    /* Fixed while the slab is alive. */
    uint8_t size_class;
    uint16_t blocks;
    uint8_t layout;
    uint8_t origin; /* the group of the shard that the descriptor goes back to */
    uint32_t chunk_birth;
    struct mtp_span *span;
    uintptr_t base;
    mtp_state *states; /* after the bitmap, on lines of their own */
    _Atomic(_Atomic(void *) *) uses;
    _Atomic uint64_t free_bits[];
};

static inline void mtp_slab_list(struct mtp_slabs *slabs, struct mtp_slab *slab)
{
    unsigned group = load_acquire(&slab->group); /* pairs with the store in adopt() */
    mtp_stack_push(&mtp_shard_at(slabs, group)->listed[slab->size_class], &slab->link);
}

/* For whoever answers for its LISTED flag. */
static inline bool mtp_slab_is_in_window(const struct mtp_slabs *slabs, const struct mtp_slab *slab)
{
    return unlikely(load_relaxed(&slabs->heap->window_size)) &&
           mtp_heap_window_has(mtp_slabs_heap(slabs, slab->size_class), slab->base,
                               slab->chunk_birth);
}

static inline void mtp_slab_clear_flag(struct mtp_slabs *slabs, struct mtp_slab *slab,
                                       uint32_t flag)
{
    if ((atomic_fetch_and(&slab->status, ~flag) & (MTP_SLAB_ALIVE | MTP_SLAB_LISTED)) == flag)
        mtp_stack_push(&mtp_shard_at(slabs, slab->origin)->spares[slab->layout], &slab->link);
}

/* The caller counts them again, or puts them back. */
static inline struct mtp_page_set mtp_take_purged_pages(struct mtp_span *span)
{
    return mtp_page_set_of(mtp_span_range(span), atomic_exchange(&span->purged_pages, 0));
}

/* Takes all of a slab's free blocks as a taker would, unless its status has changed. They are set
 * in `held`, which is zeroed. */
bool mtp_slab_hold_free_blocks(struct mtp_slab *slab, uint32_t status, uint64_t *held);
/* Gives them back. The slab stays marked as purged, unless others have been given meanwhile. */
void mtp_slab_return_free_blocks(struct mtp_slabs *slabs, struct mtp_slab *slab, uint32_t count,
                                 const uint64_t *held);

#endif
