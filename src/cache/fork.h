/* Repairing the caches in the child of a fork. */
#ifndef MTP_CACHE_FORK_H
#define MTP_CACHE_FORK_H

#include "cache/cache.h"

void mtp_caches_after_fork(void);
/* Keeps a pool's caches from hitting. */
void mtp_caches_close_after_fork(struct mtp_caches *caches);
/* By the thread that forked; `survivor` is its record, or NULL. */
void mtp_caches_keep_only(const struct mtp_thread *survivor);

#endif
