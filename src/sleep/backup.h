/* The host memory that a sleeping pool's contents are saved in. */
#ifndef MTP_SLEEP_BACKUP_H
#define MTP_SLEEP_BACKUP_H

#include "sleep/plan.h"

/* Gives every run of the plan a block of `backup`, or none. A failure notes its cause. */
mtpool_status mtp_backup_take(struct mtp_plan *plan, mtpool *backup);
/* No copy may be under way. */
void mtp_backup_free(struct mtp_plan *plan, mtpool *backup);

#endif
