/* Heap profiles: choosing the format, and writing the files that options name. */
#ifndef MTP_PROFILE_PPROF_H
#define MTP_PROFILE_PPROF_H

#include "pool/registry.h"

#include <mtpool/profile.h>

/* Writes one profile of all selected pools, with the flags of mtpool_write_profile_with(). It fails
 * and notes the cause if none of the pools has ever sampled. It never calls malloc(). */
mtpool_status mtp_profile_print(struct mtp_selection pools, uint64_t flags, mtpool_write_fn *write,
                                void *context);

/* Rewrites the pool's `profile` file, if it has one. The profile includes every pool that names the
 * same file. */
void mtp_profile_save(mtpool *pool);
/* Saves the profile the first time that the pool runs out of memory. It also writes a copy with the
 * suffix ".oom", which the profile at exit does not overwrite. */
void mtp_profile_save_shortage(mtpool *pool);

#endif
