/* Moving idle pieces of a device's virtual memory to where a large block needs them.
 *
 * A pool may have enough free memory for a block, but in holes that are each too short. It cannot
 * give those back and commit others, since queued work may still touch them and a synchronize would
 * stall the device. So it maps their pieces a second time, under the new block:
 *
 *   before   | live |  A  |  B  | live |  C  | live |            decommitted          |
 *   after    | live | (A) | (B) | live | (C) | live |  A  |  B  |  C  | new |    |
 *                                                   '------- the block -----'
 *
 * Only memory that the request could have used where it was is moved, so the stream's order
 * protects it as usual. The old mappings, the *aliases*, serve the work that is still queued. Their
 * addresses stay out of the heap until the next release has synchronized and unmapped them. */
#ifndef MTP_SUPPLY_ALIAS_H
#define MTP_SUPPLY_ALIAS_H

#include "supply/request.h"

struct mtp_aliases {
    struct mtp_mpsc_stack runs;
    _Atomic size_t pieces;
    _Atomic size_t bytes;
};

/* Fills as much of a lease's block as idle pieces can, if that is worth the driver's time. The
 * caller is in flight, and commits the rest. */
void mtp_move_idle_pieces(const struct mtp_request *request, struct mtp_commit *commit);

/* A release takes the aliases, synchronizes, and unmaps them. Those that it could not unmap are
 * kept for the next one. */
struct mtp_link *mtp_aliases_take(mtpool *pool);
mtpool_status mtp_aliases_unmap(mtpool *pool, struct mtp_link **runs);
void mtp_aliases_put_back(mtpool *pool, struct mtp_link **runs);

#endif
