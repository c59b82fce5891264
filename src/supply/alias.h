/* Moving idle pieces of a device's virtual memory to where a large block needs them.
 *
 * A pool may have enough free memory for a block, but in holes that are each too short. It cannot
 * release those holes and commit other addresses, since queued work may still touch them and a
 * synchronize would stall the device. So it maps their pieces a second time, under the new block:
 *
 *   before   | live |  A  |  B  | live |  C  | live |        decommitted         |
 *   after    | live | (A) | (B) | live | (C) | live |  A  |  B  |  C  | new |    |
 *                                                   '------- the block -----'
 *
 * Only memory that the request could have used at its old address is moved, so stream order
 * protects it as usual. The old mappings, in brackets above, are called aliases, and serve the work
 * that is still queued. Their addresses stay out of the heap until the next release has
 * synchronized and unmapped them. */
#ifndef MTP_SUPPLY_ALIAS_H
#define MTP_SUPPLY_ALIAS_H

#include "supply/request.h"

struct mtp_aliases {
    struct mtp_mpsc_stack runs; /* of struct run, in alias.c */
    _Atomic size_t pieces;      /* the number of aliases that are still mapped */
    _Atomic size_t bytes;       /* their total size */
};

/* Maps idle pieces under as much of the commit's block as possible, if that is worth the driver's
 * time. The caller must be in flight, and commits the rest of the block afterwards. */
void mtp_move_idle_pieces(const struct mtp_request *request, struct mtp_commit *commit);

/* Takes the list of all aliases. The caller synchronizes, and then unmaps them. */
struct mtp_link *mtp_aliases_take(mtpool *pool);
/* Unmaps aliases, removes them from the list, and returns their addresses to the heap. It stops at
 * the first failure. */
mtpool_status mtp_aliases_unmap(mtpool *pool, struct mtp_link **runs);
/* Keeps the aliases that are still on the list for the next release. */
void mtp_aliases_put_back(mtpool *pool, struct mtp_link **runs);

#endif
