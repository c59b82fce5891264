/* The soft limit fails no request. While a pool holds more, it is pressed: the slow paths of the
 * program's own calls empty all caches and give back what is unused, and bins stay small. */
#ifndef MTP_SUPPLY_SOFT_LIMIT_H
#define MTP_SUPPLY_SOFT_LIMIT_H

#include "pool/pool.h"

/* A relief is one round of that. The sizes are from the end of the last one. */
struct mtp_relief {
    _Atomic size_t freed; /* since then, or since the last look at `spare` */
    _Atomic size_t reserved;
    _Atomic size_t unused;
    _Atomic size_t spare; /* or less, if a look has found less */
    struct mtp_lock lock;
    size_t idle_in_slabs; /* under the lock: the least since the last purge */
};

/* Both may call the back end, and wait for the device if releasing takes that. */
void mtp_soft_limit_after_alloc(mtpool *pool);
void mtp_soft_limit_after_change(mtpool *pool);

/* `bytes` have left the program and its thread's cache. If the free may not release them, the next
 * allocation that misses does. */
void mtp_soft_limit_after_free(mtpool *pool, size_t bytes, bool may_release);

#endif
