/* One live block keeps its whole slab. But no record lies in the slab itself, so its other pages
 * can go back to the kernel, and need nothing done to them when they are used again. */
#ifndef MTP_SUPPLY_PURGE_H
#define MTP_SUPPLY_PURGE_H

#include "pool/pool.h"

struct mtp_purging {
    _Atomic uint64_t discards;
};

/* Both do nothing unless the pool is of host memory. */
void mtp_purge(mtpool *pool);
/* A purge breaks up huge pages, which is not worth it while the slabs are mostly in use. */
void mtp_purge_if_sparse(mtpool *pool);

#endif
