/* Going through the shards' lists of slabs. Whoever pops a slab answers for its LISTED flag until
 * it is on a list again: meanwhile its blocks are taken only by address, but can be given back. */
#ifndef MTP_SLAB_LISTS_H
#define MTP_SLAB_LISTS_H

#include "slab/slab.h"

/* Recycles the descriptors of the dead slabs among the first so many on each list. */
void mtp_slabs_sweep(struct mtp_slabs *slabs, size_t most);

/* Keeps the listed slabs in the heaps' window off their lists, so that they empty. Returns the free
 * bytes in all that are quarantined. */
size_t mtp_slabs_quarantine(struct mtp_slabs *slabs);
/* For a slab in that window which was full until now. On a list, it might be full again before
 * the call above saw it. */
void mtp_slab_quarantine(struct mtp_slabs *slabs, struct mtp_slab *slab);
/* Lists them again. Any thread may do so. */
void mtp_slabs_end_quarantine(struct mtp_slabs *slabs);

/* For the child of a fork, where a vanished thread may have had slabs off their lists: empty all
 * the lists, and then offer every slab. */
void mtp_slabs_clear_lists(struct mtp_slabs *slabs);
void mtp_slab_list_again(struct mtp_slabs *slabs, struct mtp_slab *slab);

#endif
