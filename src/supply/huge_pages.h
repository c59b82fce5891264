/* Transparent huge pages for host memory. They make faults few and walking a large heap cheap, but
 * the kernel fills a whole one at the first touch, and refills one that decay has thinned out. So a
 * range has them only while it is dense, and never in its first 2 MiB. Slabs are dense by nature;
 * large blocks are only if the program has been writing to the whole of them. */
#ifndef MTP_SUPPLY_HUGE_PAGES_H
#define MTP_SUPPLY_HUGE_PAGES_H

#include "pool/pool.h"

/* Makes commits count what the kernel will fill. */
void mtp_huge_pages_adjust_terms(mtpool *pool, struct mtp_heap *heap,
                                 struct mtp_lease_terms *terms);

/* Call these while still holding the pages. */
void mtp_huge_pages_after_commit(mtpool *pool, struct mtp_heap *heap, struct mtp_chunk *chunk,
                                 uintptr_t start);
void mtp_huge_pages_after_decommit(struct mtp_chunk *chunk);

#endif
