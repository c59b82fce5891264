/* Giving memory back where no time can pass.
 *
 * A single-threaded program never gains a background thread, and after any call it may sleep for
 * good, or go on with cache hits alone. So the drop-in malloc sheds memory as it is freed: each
 * time that the live bytes have dropped by a step. A program that churns would fault for ever that
 * way, so one that keeps taking back what was shed earns an allowance, which a drop must pass too.
 *
 *   live bytes    /\    /\    /\  /\  /\   /\
 *                /  \  /  \  /  \/  \/  \/\/  \
 *               /    \/    \/                  \____
 *                  shed  shed    allowed        shed
 */
#ifndef MTP_SUPPLY_SHED_H
#define MTP_SUPPLY_SHED_H

#include "pool/pool.h"

struct mtp_shedding {
    _Atomic size_t freed; /* since the last look; threads that race may lose counts */
    _Atomic size_t freed_a_look;
    _Atomic size_t unused; /* that the last shedding could not give back */

    /* Under the lock. The sizes are of live bytes. */
    struct mtp_lock lock;
    uint64_t looked_at;
    size_t peak;   /* since the last shedding */
    size_t bottom; /* at the last shedding */
    size_t top;    /* from which the last fall began */
    size_t record; /* the highest of those */
    size_t allowance;
    unsigned returns; /* rises in a row that took back what had been shed */
    bool is_falling;  /* there has been no rise since the last shedding */
    bool rose_soon;
};

void mtp_shed(mtpool *pool, size_t bytes);

/* `bytes` have left the program and its thread's cache. */
static inline void mtp_shed_after_free(mtpool *pool, size_t bytes)
{
    if (pool->serves_libc && bytes)
        mtp_shed(pool, bytes);
}

/* For each allocation that misses. */
static inline void mtp_shed_resume_caching(mtpool *pool)
{
    if (unlikely(load_relaxed(&pool->caches.is_paused)))
        store_relaxed(&pool->caches.is_paused, false);
}

#endif
