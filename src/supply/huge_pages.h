/* Transparent huge pages for host memory. They make faults few and walking a large heap cheap, but
 * the kernel fills a whole one at the first touch, and refills one that decay has thinned out. So a
 * range has them only while it is dense, and never in its first 2 MiB. Slabs are dense by nature;
 * large blocks are only if the program has been writing to the whole of them. */
#ifndef MTP_SUPPLY_HUGE_PAGES_H
#define MTP_SUPPLY_HUGE_PAGES_H

#include "pool/pool.h"

struct mtp_huge_pages {
    _Atomic bool fills_large_blocks; /* the program did, at the last look */
};

/* What the end of a commit rounds up to, so that it counts what the kernel will fill. No more is
 * committed ahead: that costs no system call here, and calloc must know which pages are fresh. */
size_t mtp_huge_pages_commit_unit(mtpool *pool, struct mtp_heap *heap);

/* Call these while still holding the pages. */
void mtp_huge_pages_after_commit(mtpool *pool, struct mtp_heap *heap, struct mtp_chunk *chunk,
                                 uintptr_t start);
void mtp_huge_pages_after_decommit(struct mtp_chunk *chunk);

#endif
