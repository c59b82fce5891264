/* The list of the process's live pools. Walking it takes no lock, and pins one pool at a time so
 * that the pool cannot be destroyed.
 *
 * Another thread may destroy a pool during a walk, so the list is made of entries that point to
 * pools and are never freed. A walker pins an entry and then reads its pointer. A destroyer clears
 * the pointer and then waits for the pins to go. All four accesses are sequentially consistent, so
 * either the walker finds NULL or the destroyer waits for it. */
#ifndef MTP_POOL_REGISTRY_H
#define MTP_POOL_REGISTRY_H

#include "pool/pool.h"

/* A position in a walk. Zero it to start one. */
struct mtp_pool_cursor {
    struct mtp_registry_entry *registry_entry;
    bool is_pinned;
};

/* Unpins the current pool, and pins and returns the next. Returns NULL at the end. */
mtpool *mtp_registry_next(struct mtp_pool_cursor *cursor);
/* Unpins the current pool, in order to leave a walk early or to do something with nothing pinned.
 * The walk can continue afterwards. */
void mtp_registry_unpin(struct mtp_pool_cursor *cursor);

/* A subset of the pools: those for which has(pool, key) is true. */
struct mtp_selection {
    bool (*has)(const mtpool *pool, const void *key);
    const void *key;
};

/* Selects one pool, or every pool if `pool` is NULL. */
struct mtp_selection mtp_select_pool(const mtpool *pool);
/* Like mtp_registry_next(), but only for selected pools. It skips those that are lost to a fork. */
mtpool *mtp_registry_next_of(struct mtp_pool_cursor *cursor, struct mtp_selection selection);

/* Adds a pool to the list. Returns false for lack of metadata. */
bool mtp_registry_add(mtpool *pool);
/* Removes a pool, and waits until no walker has it pinned. */
void mtp_registry_remove(mtpool *pool);

/* ---- The pools that are active ----
 *
 * A pool is "active" while it may have work for the background thread, which visits no other pools.
 * This has nothing to do with mtpool_sleep(). */

void mtp_registry_activate(mtpool *pool);
/* Calls `visit` for each pool that is active, with the pool pinned. A pool stays active if `visit`
 * returns true, or if it is activated meanwhile. */
void mtp_registry_visit_active(bool (*visit)(mtpool *pool, void *context), void *context);

/* In the child of a fork, drops all pins and leaves no pool active. */
void mtp_registry_after_fork(void);

#endif
