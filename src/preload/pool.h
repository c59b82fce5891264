/* The one pool that serves the drop-in malloc: its storage, and its creation on first use. */
#ifndef MTP_PRELOAD_POOL_H
#define MTP_PRELOAD_POOL_H

#include "supply/state.h"

/* The environment variable that holds the pool's options. */
#define MTP_MALLOC_VARIABLE "MTPOOL_MALLOC"

/* The pool's storage. It has a fixed address, so that the fast paths can read the pool's tables
 * without loading a pointer first. It is all zeroes until the pool is created. */
extern struct mtp_supply mtp_malloc_supply __attribute__((visibility("hidden")));

/* NULL until the pool has been created. */
extern _Atomic(mtpool *) mtp_malloc_published_pool __attribute__((visibility("hidden")));

/* A value that differs from run to run, for the marks of bad_free.h. It is set before the pool is
 * published. */
extern uintptr_t mtp_free_secret __attribute__((visibility("hidden")));

/* Returns the pool, and creates it if this is the first use. Returns NULL if the creation fails, or
 * if the calling thread has reentered malloc() while it is creating the pool. */
mtpool *mtp_malloc_pool(void);

static inline bool mtp_malloc_pool_exists(void)
{
    /* Pairs with the store in create_pool(). */
    return load_acquire(&mtp_malloc_published_pool) != NULL;
}

/* Prints both texts as one line on standard error. It does not use stdio, which could allocate. */
void mtp_malloc_print_error(const char *text, const char *more);

#endif
