/* Transparent huge pages for host memory. They halve the cost of walking a large heap, but the
 * kernel fills a whole one at the first touch, and refills one that decay has thinned out. So a
 * range has them only while it is dense, and never in its first 2 MiB. */
#ifndef MTP_POOL_HUGE_PAGES_H
#define MTP_POOL_HUGE_PAGES_H

#include "pool/pool.h"

/* Makes commits count what the kernel will fill. */
void mtp_huge_pages_adjust_terms(mtpool *pool, struct mtp_heap *heap,
                                 struct mtp_lease_terms *terms);
/* Call after a commit or a decommit, while still holding part of the chunk. */
void mtp_huge_pages_review(mtpool *pool, struct mtp_heap *heap, struct mtp_chunk *chunk);

#endif
