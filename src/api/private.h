/* The functions that libmtpool.so exports only for libmtpool-malloc.so. The two libraries are built
 * and installed together, so this interface is not stable. */
#ifndef MTP_API_PRIVATE_H
#define MTP_API_PRIVATE_H

#include "api/create.h"

/* Creates the drop-in malloc's pool with the options in `defaults`, and then those in the
 * environment variable `variable`, which may be NULL. A failure sets the last error and returns
 * NULL. */
mtpool *mtpool_private_create_malloc_pool(const struct mtp_pool_role *role, const char *defaults,
                                          const char *variable);

/* The slow path of mtpool_alloc(), with an alignment. If `fresh` is not NULL, it may receive a
 * range of addresses that have just come from the back end, which calloc() need not zero. */
void *mtpool_private_alloc(mtpool *pool, size_t size, size_t alignment, struct mtp_range *fresh);
/* Like mtp_try_alloc(). `wants_own_mapping` asks for a block that can be remapped later. */
void *mtpool_private_try_alloc(mtpool *pool, size_t size, bool wants_own_mapping);
/* The slow path of mtpool_free(). */
mtpool_status mtpool_private_free(mtpool *pool, void *block);
/* Returns whether a small block without a state word is free in its slab. With `searches_caches` it
 * also detects a block in a cache or a depot, which is slow because it empties all of them. */
bool mtpool_private_is_freed(mtpool *pool, const void *address, bool searches_caches);
/* Given an address that is not a live block, returns false if it lies in memory that is mapped and
 * does not belong to the pool. */
bool mtpool_private_was_ours(mtpool *pool, const void *address);
/* Like mtpool_resize() for a block that is known to be live, but sets no last error. */
bool mtpool_private_try_resize(mtpool *pool, void *block, size_t size);
/* Resizing by mremap(): see supply/remap.h. Only a block that has its own mapping may be
 * remapped. */
bool mtpool_private_has_own_mapping(mtpool *pool, void *block);
void *mtpool_private_remap(mtpool *pool, void *block, size_t size);
/* Implements the drop-in pthread_create(). `create` is libc's own function. */
typedef int mtp_thread_creator(pthread_t *thread, const pthread_attr_t *attributes,
                               void *(*run)(void *), void *argument);
int mtpool_private_create_thread(mtp_thread_creator *create, pthread_t *thread,
                                 const pthread_attr_t *attributes, void *(*run)(void *),
                                 void *argument);
/* Returns whether the background thread runs the pool's decay. */
bool mtpool_private_decays_in_background(mtpool *pool);
/* Ends a lingering background thread, before a call that needs a single-threaded process. */
void mtpool_private_await_own_threads(void);
/* Exports mtp_process_owns_its_memory(). */
bool mtpool_private_owns_its_memory(void);
/* Exports mtp_samples_reset(). */
void mtpool_private_reset_profile(mtpool *pool);
/* These export mtp_pages_zero() and mtp_pages_move(): see supply/pages.h. */
void mtpool_private_zero(mtpool *pool, void *block, struct mtp_range range);
void mtpool_private_move(mtpool *pool, void *to, void *from, size_t size);

#endif
