/* Transparent huge pages for host memory. They make faults few and walking a large heap cheap, but
 * the kernel fills a whole one at the first touch. So a range starts without them, and each frame
 * of 2 MiB gets them as it is committed, if there is reason to think that it will be dense.
 *
 * Blocks of up to a page are dense by nature, and their slabs have a heap to themselves. A larger
 * block may be a stack, or a buffer that is hardly used. So as a thread commits memory it samples a
 * few words of a block that it committed earlier, and new blocks get huge pages while the samples
 * show that the program has filled the old ones. */
#ifndef MTP_SUPPLY_HUGE_PAGES_H
#define MTP_SUPPLY_HUGE_PAGES_H

#include "pool/pool.h"

struct mtp_huge_pages {
    _Atomic size_t most_bytes; /* that the next large block gets; 0 while the program is sparse */
};

/* What the end of a commit rounds up to, so that it counts what the kernel will fill. No more is
 * committed ahead: that costs no system call here, and calloc must know which pages are fresh. */
size_t mtp_huge_pages_commit_unit(mtpool *pool, struct mtp_heap *heap);

/* For pages that the caller holds. `fresh` have just been committed for `commit`. */
void mtp_huge_pages_after_commit(mtpool *pool, struct mtp_heap *heap,
                                 const struct mtp_commit *commit, struct mtp_range fresh);
/* Before whole pages are discarded: the kernel must neither keep them as part of a huge page, nor
 * fill them again to make one. Their contents are lost. */
void mtp_huge_pages_break_up(struct mtp_chunk *chunk, struct mtp_range pages);

#endif
