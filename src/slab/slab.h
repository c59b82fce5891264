/* Slabs: spans cut into equal small blocks, with a bitmap of the free ones.
 *
 * One status word orders everything: a count of free blocks, and three flags.
 *  - A thread returns blocks by setting their bits and then raising the count.
 *  - A thread takes blocks by lowering the count and then clearing that many bits. There are always
 *    at least as many bits as the count and all such promises together, so it finds them.
 *  - Whoever raises the count to all blocks sets DYING in the same step, and gives the span back.
 *    No promise can be outstanding then, and none is made afterwards.
 *  - LISTED means that the slab is on its shard's stack, or quarantined, or in the hands of one who
 *    will put it there. A stack cannot drop a node from its middle, so a dead slab stays until
 *    it is popped.
 *  - Whoever clears the last of ALIVE and LISTED recycles the descriptor.
 *
 * Two more flags are only hints, for purge.c. */
#ifndef MTP_SLAB_SLAB_H
#define MTP_SLAB_SLAB_H

#include "base/os.h"
#include "heap/block.h"
#include "slab/shard.h"

enum {
    MTP_STATES_PER_LINE = MTP_CACHE_LINE / sizeof(mtp_state)
};

struct mtp_slab;

static inline struct mtp_heap *mtp_slabs_heap(const struct mtp_slabs *slabs, unsigned size_class)
{
    return mtp_class_size(size_class) <= MTP_SMALLEST_PAGE ? slabs->heap : slabs->other_heap;
}

/* The sharded counter's shard that this thread's giving of a block will lower. `span` matters only
 * for a large one. */
static inline size_t mtp_counter_shard_for_block(struct mtp_slabs *slabs, unsigned size_class,
                                                 const struct mtp_span *span)
{
    return mtp_class_is_small(size_class) ? mtp_shard_here(slabs)->group
                                          : mtp_counter_shard_for(span);
}

/* The size of a class's slabs, which start on a page, and the blocks in each. */
static inline size_t mtp_slab_size(unsigned size_class)
{
    size_t block_size = mtp_class_size(size_class);
    size_t size = align_up(MTP_FEWEST_BLOCKS_PER_SLAB * block_size, MTP_PAGE);
    while (size % block_size > size / MTP_SLAB_WASTE_DIVISOR)
        size += MTP_PAGE;
    return size;
}

static inline size_t mtp_slab_blocks(unsigned size_class)
{
    return mtp_slab_size(size_class) / mtp_class_size(size_class);
}

/* Makes a slab of a span and takes between 1 and `wanted` of its blocks. For lack of metadata it
 * gives 0, and the span is still the caller's. */
size_t mtp_slabs_take_fresh(struct mtp_slabs *slabs, unsigned size_class, struct mtp_span *span,
                            union mtp_word *entries, size_t wanted);

/* Takes up to `wanted` blocks from the slabs that `from` lists. Those of the taker's node pass to
 * its own shard. */
size_t mtp_slabs_take(struct mtp_slabs *slabs, struct mtp_shard *own, struct mtp_shard *from,
                      unsigned size_class, union mtp_word *entries, size_t wanted);

/* Takes one particular block, if it is free in its slab. */
bool mtp_slabs_take_block(struct mtp_slabs *slabs, const struct mtp_block *block);

void mtp_slabs_give(struct mtp_slabs *slabs, unsigned size_class, const union mtp_word *entries,
                    size_t count);

/* The group of the shard that has the slab around a block which the caller holds. */
unsigned mtp_slab_group_at(struct mtp_slabs *slabs, uintptr_t address);

/* In free blocks, whether purged or not. */
size_t mtp_slabs_idle_bytes(struct mtp_slabs *slabs);
size_t mtp_slab_free_blocks(const struct mtp_slab *slab);
/* Whether a small block is free in its slab, rather than live or in a cache or depot. */
bool mtp_slab_has_block(const struct mtp_block *block);

/* Where a live block's list of uses is kept. NULL for lack of metadata. */
_Atomic(void *) *mtp_block_uses(struct mtp_slabs *slabs, const struct mtp_block *block);

#endif
