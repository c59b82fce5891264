/* Heap profiles: choosing the format, and writing the files that options name. */
#ifndef MTP_PROFILE_PPROF_H
#define MTP_PROFILE_PPROF_H

#include "pool/registry.h"

#include <mtpool/profile.h>

/* One profile of all the selected pools, with the flags of mtpool_write_profile_with(). Fails, with
 * the cause noted, unless one of them has been sampling. It never calls malloc. */
mtpool_status mtp_profile_print(struct mtp_selection pools, uint64_t flags, mtpool_write_fn *write,
                                void *context);

/* To the pool's `profile` file, if it has one, together with any other pool that names the same. */
void mtp_profile_save(mtpool *pool);
/* The same, the first time only. A copy ending in ".oom" outlasts the profile at exit. */
void mtp_profile_save_shortage(mtpool *pool);

/* The chance that a block is sampled. */
double mtp_chance_of_sampling(size_t size, uint64_t interval);

#endif
