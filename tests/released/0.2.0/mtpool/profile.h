/* Heap profiles: which call stacks hold a pool's memory. The option "profile" turns sampling on. */
#ifndef MTPOOL_PROFILE_H
#define MTPOOL_PROFILE_H

#include <mtpool/mtpool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Writes the sampled blocks that are live, as text for google-pprof, jeprof or Go's pprof: those of
 * one pool, or of all when `pool` is NULL. It is invalid if sampling has never been on. `write` may
 * allocate and free, but must not destroy a pool. */
mtpool_status mtpool_write_profile(mtpool *pool, mtpool_write_fn *write, void *context);

#ifdef __cplusplus
}
#endif
#endif
