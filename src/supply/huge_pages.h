/* Deciding which host memory gets transparent huge pages. They save page faults and TLB misses, but
 * the kernel makes a whole huge page resident at the first touch. So a range starts without them.
 * Each "frame", an aligned 2 MiB, gets them when it is committed, if it is likely to be dense,
 * meaning that the program will touch most of it.
 *
 * Blocks of up to a page are always dense, and their slabs have a heap to themselves. A larger
 * block may be a stack, or a buffer that is hardly used. So as a thread commits memory, it samples
 * a few words of a block that it committed earlier. New blocks get huge pages as long as the
 * samples show that the program filled the old ones. */
#ifndef MTP_SUPPLY_HUGE_PAGES_H
#define MTP_SUPPLY_HUGE_PAGES_H

#include "pool/pool.h"

struct mtp_huge_pages {
    /* How many bytes of the next large block get huge pages. It is 0 after a sparse sample. */
    _Atomic size_t most_bytes;
};

/* Returns the unit to which the end of a commit is rounded up, so that the pool counts all that the
 * kernel will make resident. Nothing further is committed ahead, because a commit costs no system
 * call on the host, and calloc() needs to know which pages are fresh. */
size_t mtp_huge_pages_commit_unit(mtpool *pool, struct mtp_heap *heap);

/* Enables huge pages for those of the newly committed pages, `fresh`, that are likely to be dense.
 * The caller has not yet ended the commit. */
void mtp_huge_pages_after_commit(mtpool *pool, struct mtp_heap *heap,
                                 const struct mtp_commit *commit, struct mtp_range fresh);
/* Call this before discarding whole pages that the caller holds. It stops the kernel from keeping
 * them as part of a huge page, or filling them again to make one. Their contents are lost. */
void mtp_huge_pages_break_up(struct mtp_chunk *chunk, struct mtp_range pages);

#endif
