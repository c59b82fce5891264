/* Purging returns the unused pages of a partly used slab to the kernel.
 *
 * One live block keeps its whole slab allocated. But a slab contains no metadata, so any page that
 * has only free blocks can be discarded. A purged page counts neither as reserved nor against the
 * limit. As soon as any block is taken from the slab, all its purged pages count again. */
#ifndef MTP_SLAB_PURGE_H
#define MTP_SLAB_PURGE_H

#include "chunk/purged.h"
#include "slab/slab.h"

/* Purges the slab that `span` currently describes, if there is one, and returns the bytes that no
 * longer count as reserved. With `only_stale`, it skips a slab that has been used since the
 * previous such call. The caller must be in flight. */
size_t mtp_slab_purge(struct mtp_slabs *slabs, struct mtp_span *span, bool only_stale,
                      mtp_discarder *discard);

/* A purge erases the marks that detect a double free, and so removes its pages' class from the flat
 * table. This restores the class of a live block's page, if the slab has no free block left. */
void mtp_slab_restore_flat_class(struct mtp_map *map, const struct mtp_block *block);

/* Counts all purged pages as reserved again, whatever the limit. A pool that is being destroyed
 * needs this, because releasing a chunk subtracts the chunk's full size. */
void mtp_slabs_unpurge_all(struct mtp_slabs *slabs);

#endif
