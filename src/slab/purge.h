/* One live block keeps its whole slab. But no record lies in the slab itself, so the pages that
 * have only free blocks can go back to the kernel, which is called purging. They then count neither
 * as reserved nor against the limit. As soon as any block is
 * taken from the slab, they all count again. */
#ifndef MTP_SLAB_PURGE_H
#define MTP_SLAB_PURGE_H

#include "slab/slab.h"

/* Gives whole pages back to the kernel. False if it refuses. */
typedef bool mtp_discarder(struct mtp_chunk *chunk, struct mtp_range range);

/* Purges the slab that a descriptor stands for at the moment, if any, and returns the bytes that no
 * longer count. With `only_stale` it passes over a slab that has been used since the last such
 * call. The caller is in flight. */
size_t mtp_slab_purge(struct mtp_slabs *slabs, struct mtp_span *span, bool only_stale,
                      mtp_discarder *discard);

/* For a pool that is ending, whose chunks are about to be counted as returned in full. */
void mtp_slabs_unpurge_all(struct mtp_slabs *slabs);

#endif
