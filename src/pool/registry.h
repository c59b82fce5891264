/* The list of live pools. Walking it takes no lock, and pins one pool at a time.
 *
 * A pool may be destroyed under a walker, so the list is of listings, which are never freed. A
 * walker pins a listing and then reads its pool; a destroyer clears that and then waits for the
 * pins. All four are sequentially consistent, so the walker finds NULL or is waited for. */
#ifndef MTP_POOL_REGISTRY_H
#define MTP_POOL_REGISTRY_H

#include "pool/pool.h"

/* All zeroes starts a walk. */
struct mtp_pool_cursor {
    struct mtp_registry_entry *registry_entry;
    bool is_pinned;
};

/* Unpins the last pool and pins the next. NULL ends the walk, with nothing pinned. */
mtpool *mtp_registry_next(struct mtp_pool_cursor *cursor);
/* For leaving a walk early, or for doing something in the middle with nothing held. */
void mtp_registry_unpin(struct mtp_pool_cursor *cursor);

/* Some of the pools: those for which `has` is true. */
struct mtp_selection {
    bool (*has)(const mtpool *pool, const void *key);
    const void *key;
};

/* One pool, or all for NULL. */
struct mtp_selection mtp_select_pool(const mtpool *pool);
/* As mtp_registry_next(). It leaves out the device pools that a fork has left behind. */
mtpool *mtp_registry_next_of(struct mtp_pool_cursor *cursor, struct mtp_selection selection);

/* False for lack of metadata. */
bool mtp_registry_add(mtpool *pool);
void mtp_registry_remove(mtpool *pool);

/* ---- The pools that are awake, so that one thread can visit those alone ---- */

void mtp_registry_wake(mtpool *pool);
/* Each is pinned for its visit, and stays awake if that returns true or it is woken meanwhile. */
void mtp_registry_visit_awake(bool (*visit)(mtpool *pool, void *context), void *context);

void mtp_registry_after_fork(void);

#endif
