/* What libmtpool.so exports for libmtpool-malloc.so alone. The two are built and installed
 * together, so none of this is stable. */
#ifndef MTP_API_PRIVATE_H
#define MTP_API_PRIVATE_H

#include "api/create.h"

/* `variable` may be NULL. A failure becomes the thread's latest. */
mtpool *mtpool_private_create_malloc_pool(const struct mtp_pool_role *role, const char *defaults,
                                          const char *variable);

/* The slow path of mtpool_alloc(), with an alignment. `fresh`, which may be NULL, may get addresses
 * that have only now come from the back end. */
void *mtpool_private_alloc(mtpool *pool, size_t size, size_t alignment, struct mtp_range *fresh);
/* As mtp_try_alloc(). */
void *mtpool_private_try_alloc(mtpool *pool, size_t size, bool wants_own_mapping);
/* The slow path of mtpool_free(). */
mtpool_status mtpool_private_free(mtpool *pool, void *block);
/* Whether a block of a class that keeps no states is free in its slab or, if asked, anywhere. The
 * second is slow, since it empties every cache. */
bool mtpool_private_is_freed(mtpool *pool, const void *address, bool searches_caches);
/* For an address that is no live block: false if it belongs to somebody else's memory. */
bool mtpool_private_was_ours(mtpool *pool, const void *address);
/* As mtpool_resize(), for a live block, without the cost of a message. */
bool mtpool_private_try_resize(mtpool *pool, void *block, size_t size);
/* See supply/remap.h. The second is only for a block for which the first is true. */
bool mtpool_private_has_own_mapping(mtpool *pool, void *block);
void *mtpool_private_remap(mtpool *pool, void *block, size_t size);
/* As pthread_create(), given libc's own. */
typedef int mtp_thread_creator(pthread_t *thread, const pthread_attr_t *attributes,
                               void *(*run)(void *), void *argument);
int mtpool_private_create_thread(mtp_thread_creator *create, pthread_t *thread,
                                 const pthread_attr_t *attributes, void *(*run)(void *),
                                 void *argument);
bool mtpool_private_decays_in_background(mtpool *pool);
/* Before a call that needs the process to have one thread. */
void mtpool_private_await_own_threads(void);
/* As mtp_process_owns_its_memory(). */
bool mtpool_private_owns_its_memory(void);
/* As mtp_samples_reset(). */
void mtpool_private_reset_profile(mtpool *pool);
/* See supply/pages.h. */
void mtpool_private_zero(mtpool *pool, void *block, struct mtp_range range);
void mtpool_private_move(mtpool *pool, void *to, void *from, size_t size);

#endif
