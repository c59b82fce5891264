/* Carrying out a plan, by moving its pieces off the device and back. The driver maps or unmaps one
 * piece while the device copies others.
 *
 * The caller must be inside the capture gate, must have closed the store's `chunk_gate`, and must
 * have made or refreshed the plan since. Either function may be called after either has failed,
 * since each piece records whether it is saved and whether it is mapped. A failure notes its cause,
 * and may leave copies under way. */
#ifndef MTP_SLEEP_TRANSFER_H
#define MTP_SLEEP_TRANSFER_H

#include "sleep/plan.h"

/* Saves each piece that is not saved yet, and unmaps it. No work may be using the pieces. */
mtpool_status mtp_transfer_out(struct mtp_store *store, struct mtp_plan *plan);
/* Maps each piece that is asleep, copies back the saved contents, and waits for the copies. */
mtpool_status mtp_transfer_in(struct mtp_store *store, struct mtp_plan *plan);

#endif
