/* A slab is a span that is cut into equal small blocks, with a bitmap of the free ones.
 *
 * No thread owns a slab. Whichever thread returns its last block also returns its span to the heap.
 * A block in a bin, a depot or an epoch has not been returned yet, and so keeps its slab alive. The
 * slab's descriptor may outlive the span, as the last two rules below explain.
 *
 * The slab's status word, which holds a count of free blocks and three flags, orders all access:
 *  - A thread frees blocks by setting their bits and then raising the count.
 *  - A thread takes blocks by lowering the count, which reserves that many, and then clearing that
 *    many bits. The set bits always number at least the count plus all outstanding reservations, so
 *    the thread is sure to find enough.
 *  - The thread that raises the count to the slab's total sets DYING in the same atomic step, and
 *    returns the span to the heap. No reservation can be outstanding at that point, and none is
 *    made afterwards.
 *  - ALIVE is set from the slab's creation until its span has been returned.
 *  - LISTED means that the slab is on its shard's list, or is quarantined (lists.h), or is held
 *    by a thread that will push it. That thread is said to own the flag. The lists are lock-free
 *    stacks, which cannot unlink a node from the middle, so a slab whose span has been returned (a
 *    *dead* slab) stays listed until it is popped.
 *  - The thread that clears the last of ALIVE and LISTED recycles the descriptor.
 *
 * Three further flags serve only purge.c. tests/models/slab.pml is a model of these rules. */
#ifndef MTP_SLAB_SLAB_H
#define MTP_SLAB_SLAB_H

#include "base/os.h"
#include "heap/block.h"
#include "slab/shard.h"

enum {
    MTP_STATES_PER_LINE = MTP_CACHE_LINE / sizeof(mtp_state)
};

struct mtp_slab;

/* Returns the heap that supplies the slabs of a class. */
static inline struct mtp_heap *mtp_slabs_heap(const struct mtp_slabs *slabs, unsigned size_class)
{
    return mtp_class_size(size_class) <= MTP_SMALLEST_PAGE ? slabs->heap : slabs->other_heap;
}

/* Returns the shard of the `handed_out` counter that is lowered when the calling thread frees such
 * a block. `span` is used only for a large block. */
static inline size_t mtp_counter_shard_for_block(struct mtp_slabs *slabs, unsigned size_class,
                                                 const struct mtp_span *span)
{
    return mtp_class_is_small(size_class) ? mtp_shard_here(slabs)->group
                                          : mtp_counter_shard_for(span);
}

/* Returns the size of a class's slabs: the fewest whole pages that hold enough blocks without
 * wasting much at the end. A slab starts on a page boundary. */
static inline size_t mtp_slab_size(unsigned size_class)
{
    size_t block_size = mtp_class_size(size_class);
    size_t size = align_up(MTP_FEWEST_BLOCKS_PER_SLAB * block_size, MTP_PAGE);
    while (size % block_size > size / MTP_SLAB_WASTE_DIVISOR)
        size += MTP_PAGE;
    return size;
}

/* Returns the number of blocks in each slab of a class. */
static inline size_t mtp_slab_blocks(unsigned size_class)
{
    return mtp_slab_size(size_class) / mtp_class_size(size_class);
}

/* Turns `span` into a slab, takes between 1 and `wanted` of its blocks, and returns their number.
 * If metadata runs out it returns 0, and the caller still owns the span. */
size_t mtp_slabs_take_fresh(struct mtp_slabs *slabs, unsigned size_class, struct mtp_span *span,
                            union mtp_word *entries, size_t wanted);

/* Takes up to `wanted` blocks from the slabs on the list of `from`, and returns their number. Those
 * slabs move to the caller's shard, `own`, if it is on the same NUMA node. */
size_t mtp_slabs_take(struct mtp_slabs *slabs, struct mtp_shard *own, struct mtp_shard *from,
                      unsigned size_class, union mtp_word *entries, size_t wanted);

/* Takes one particular block. Returns false if the block is not free in its slab, or if the limit
 * leaves no room for the slab's purged pages. */
bool mtp_slabs_take_block(struct mtp_slabs *slabs, const struct mtp_block *block);

/* Frees blocks of one class to their slabs. A slab that becomes empty returns to the heap. */
void mtp_slabs_give(struct mtp_slabs *slabs, unsigned size_class, const union mtp_word *entries,
                    size_t count);

/* Returns the group of the slab that contains `address`. The caller must own the block there, which
 * keeps the slab alive. */
unsigned mtp_slab_group_at(struct mtp_slabs *slabs, uintptr_t address);

/* Returns the bytes of the free blocks in all slabs, including purged ones. The result is exact
 * only while the pool is at rest. */
size_t mtp_slabs_idle_bytes(struct mtp_slabs *slabs);
/* Returns the number of free blocks in one slab. */
size_t mtp_slab_free_blocks(const struct mtp_slab *slab);
/* Whether a small block is free in its slab, rather than live or in a cache or depot. */
bool mtp_slab_has_block(const struct mtp_block *block);

/* Returns the slot that points to a live block's use list, or NULL if metadata runs out. */
_Atomic(void *) *mtp_block_uses(struct mtp_slabs *slabs, const struct mtp_block *block);

#endif
