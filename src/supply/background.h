/* The process's one background thread. It knows nothing of pools.
 *
 *   absent --start--> running --nothing to do--> listening for the doorbell
 *      ^------------------'--no longer wanted
 */
#ifndef MTP_SUPPLY_BACKGROUND_H
#define MTP_SUPPLY_BACKGROUND_H

#include "base/os.h"

#define MTP_UNTIL_RUNG MTP_NO_TIMEOUT

/* One round of work. Returns the nanoseconds until the next, MTP_UNTIL_RUNG, or 0 to end the
 * thread. `calm` is the time since a thread of the program was last born or ended. */
typedef uint64_t mtp_chore(uint64_t calm);

/* Does nothing if it is running, or cannot be. Ring the doorbell first, in case it is leaving. */
void mtp_background_start(mtp_chore *chore);
bool mtp_background_is_running(void);
bool mtp_background_can_start(void);

void mtp_background_after_fork(void);
/* For good. */
void mtp_background_stop(void);

#endif
