/* Allocating the host memory in which a sleeping pool's contents are saved. */
#ifndef MTP_SLEEP_BACKUP_H
#define MTP_SLEEP_BACKUP_H

#include "sleep/plan.h"

/* Allocates a block from `backup` for every run of the plan. A failure notes its cause, and leaves
 * no block allocated. */
mtpool_status mtp_backup_take(struct mtp_plan *plan, mtpool *backup);
/* Frees the runs' blocks. No copy to or from them may be under way. */
void mtp_backup_free(struct mtp_plan *plan, mtpool *backup);

#endif
