/* Carrying out a plan: moving the pieces off the device, and back. The driver's calls for one piece
 * run while the device copies others.
 *
 * The caller is inside the capture gate, has closed the store's `chunk_gate` and has a fresh plan.
 * Either call may follow a failure of either, since each piece knows whether it is saved and
 * whether it is mapped. A failure notes its cause, and may leave copies under way. */
#ifndef MTP_SLEEP_TRANSFER_H
#define MTP_SLEEP_TRANSFER_H

#include "sleep/plan.h"

/* Saves each piece that is not saved yet, and unmaps it. No work may be using the pieces. */
mtpool_status mtp_transfer_out(struct mtp_store *store, struct mtp_plan *plan);
/* Maps each piece that is asleep, restores those that are saved, and waits for that. */
mtpool_status mtp_transfer_in(struct mtp_store *store, struct mtp_plan *plan);

#endif
