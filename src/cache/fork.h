/* Repairing the caches in the child of a fork.
 *
 * The first thread to call the library in the child need not be the thread that forked. So until
 * the forking thread calls mtp_caches_keep_only(), any inherited cache may belong to it and be in
 * use. */
#ifndef MTP_CACHE_FORK_H
#define MTP_CACHE_FORK_H

#include "cache/cache.h"

/* Releases the locks of all caches, and marks the caches as inherited. Any thread may call this. */
void mtp_caches_after_fork(void);
/* Closes all the caches of a pool, so that every later call on that pool takes the slow path. */
void mtp_caches_close_after_fork(struct mtp_caches *caches);
/* Makes orphans of all inherited caches except those of `survivor`. The thread that forked calls
 * this, and passes its own record, or NULL if it has none. */
void mtp_caches_keep_only(const struct mtp_thread *survivor);

#endif
