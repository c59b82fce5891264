/* Operations that walk the shards' lists of slabs: sweeping, quarantine and repair after a fork.
 *
 * A thread that pops a slab owns the slab's LISTED flag until it pushes the slab again. In the
 * meantime the slab's blocks can still be freed, but they can be allocated only by address. */
#ifndef MTP_SLAB_LISTS_H
#define MTP_SLAB_LISTS_H

#include "slab/slab.h"

/* Looks at the first `most` slabs of each list, and recycles the descriptors of the dead ones. */
void mtp_slabs_sweep(struct mtp_slabs *slabs, size_t most);

/* Moves the listed slabs that lie in the drain's window to the quarantine, where nothing is
 * allocated from them, so that they become empty. Returns the free bytes in all quarantined
 * slabs. */
size_t mtp_slabs_quarantine(struct mtp_slabs *slabs);
/* Quarantines a slab in the drain's window that was full until now. On an ordinary list, it could
 * fill up again before mtp_slabs_quarantine() found it. The caller owns its LISTED flag. */
void mtp_slab_quarantine(struct mtp_slabs *slabs, struct mtp_slab *slab);
/* Returns the quarantined slabs to their lists. Any thread may call this. */
void mtp_slabs_end_quarantine(struct mtp_slabs *slabs);

/* In the child of a fork, a slab may be on no list because the thread that had popped it no longer
 * exists. To repair that, call mtp_slabs_clear_lists(), and then mtp_slab_list_again() for every
 * slab. */
void mtp_slabs_clear_lists(struct mtp_slabs *slabs);
void mtp_slab_list_again(struct mtp_slabs *slabs, struct mtp_slab *slab);

#endif
