/* The descriptor of a slab, which is private to this folder. slab.h has the rules for its status
 * word. */
#ifndef MTP_SLAB_DESCRIPTOR_H
#define MTP_SLAB_DESCRIPTOR_H

#include "chunk/purged.h"
#include "slab/slab.h"

/* The fields of the status word, and the dimensions of the bitmap. */
enum {
    MTP_SLAB_COUNT_MASK = 0xffff,
    MTP_SLAB_LISTED = 1 << 16,
    MTP_SLAB_ALIVE = 1 << 17,
    MTP_SLAB_DYING = 1 << 18,
    /* These two are hints for purging. Taking or freeing any block clears them. */
    MTP_SLAB_SEEN = 1 << 19,   /* a pass that looks for stale slabs has seen this one */
    MTP_SLAB_PURGED = 1 << 20, /* there is nothing more to purge */
    MTP_SLAB_HINTS = MTP_SLAB_SEEN | MTP_SLAB_PURGED,
    MTP_SLAB_PURGING = 1 << 21, /* a purge has taken the free blocks for a moment */

    MTP_SLAB_WORD_BITS = 64,
    MTP_SLAB_MAX_WORDS = MTP_PAGE / MTP_TINY / MTP_SLAB_WORD_BITS
};

struct mtp_slab {
    struct mtp_link link;
    _Atomic uint32_t status;
    _Atomic uint8_t group;     /* the group of the shard whose list the slab goes on */
    _Atomic uint8_t next_word; /* a hint: the word of the bitmap to search first */
    _Atomic bool was_purged;   /* if false, there is no need to read the span's purged pages */
    /* These do not change while the slab is alive. */
    uint8_t size_class;
    uint16_t blocks;
    uint8_t layout;
    uint8_t origin;       /* the group of the shard that the descriptor goes back to */
    uint32_t chunk_birth; /* a copy of the chunk's `birth` */
    struct mtp_span *span;
    uintptr_t base;
    /* The state of each block, or NULL if blocks are untracked. The array follows the bitmap, on
     * cache lines of its own. */
    mtp_state *states;
    _Atomic(_Atomic(void *) *) uses; /* each block's use list; allocated on first use */
    _Atomic uint64_t free_bits[];
};

/* Pushes a slab on its shard's list. The caller owns the slab's LISTED flag. */
static inline void mtp_slab_list(struct mtp_slabs *slabs, struct mtp_slab *slab)
{
    MTP_ASSERT(load_relaxed(&slab->status) & MTP_SLAB_LISTED);
    unsigned group = load_acquire(&slab->group); /* pairs with the store in adopt() */
    mtp_stack_push(&mtp_shard_at(slabs, group)->listed[slab->size_class], &slab->link);
}

/* Whether the slab lies in the window that is being drained. The caller owns the slab's LISTED
 * flag, which keeps the descriptor from being reused. */
static inline bool mtp_slab_is_in_window(const struct mtp_slabs *slabs, const struct mtp_slab *slab)
{
    return unlikely(load_relaxed(&slabs->heap->window_size)) &&
           mtp_heap_window_has(mtp_slabs_heap(slabs, slab->size_class), slab->base,
                               slab->chunk_birth);
}

/* Clears ALIVE or LISTED, and recycles the descriptor if the other flag is already clear. */
static inline void mtp_slab_clear_flag(struct mtp_slabs *slabs, struct mtp_slab *slab,
                                       uint32_t flag)
{
    MTP_ASSERT(load_relaxed(&slab->status) & flag);
    if ((atomic_fetch_and(&slab->status, ~flag) & (MTP_SLAB_ALIVE | MTP_SLAB_LISTED)) == flag)
        mtp_stack_push(&mtp_shard_at(slabs, slab->origin)->spares[slab->layout], &slab->link);
}

/* Takes all the free blocks of a slab and marks it PURGING and PURGED, so that nobody uses those
 * blocks while their pages are discarded. Sets their bits in `held`, which the caller has zeroed.
 * Returns false, and takes nothing, if the status word no longer equals `status`. */
bool mtp_slab_take_free_blocks(struct mtp_slab *slab, uint32_t status, uint64_t *held);
/* Returns the `count` blocks in `held` to the slab. The slab stays marked PURGED, unless other
 * blocks have been freed in the meantime. */
void mtp_slab_return_free_blocks(struct mtp_slabs *slabs, struct mtp_slab *slab, uint32_t count,
                                 const uint64_t *held);

#endif
