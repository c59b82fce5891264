/* Internal calls that create pools. A failure notes its cause. */
#ifndef MTP_API_CREATE_H
#define MTP_API_CREATE_H

#include "supply/state.h"

/* The settings of a pool that its creator chooses, and that are not options. */
struct mtp_pool_role {
    struct mtp_supply *room; /* zeroed memory for the pool, or NULL to map some */
    enum mtp_slot slot;      /* the thread-local slot in which the fast path finds its cache */
    bool serves_libc;        /* whether this is the pool of the drop-in malloc */
};

extern const struct mtp_pool_role mtp_ordinary_role;

/* Returns the library's default options, overridden by the defaults of the place. */
struct mtp_options mtp_options_of_place(const struct mtp_place_id *id);
/* Opens the place and creates a pool there. */
mtpool_status mtp_pool_create_at(const struct mtp_place_id *id, const struct mtp_options *options,
                                 const struct mtp_pool_role *role, mtpool **pool);
/* Creates a pool on a place that is already open. The pool owns the place from then on, and a
 * failure closes it. */
mtpool_status mtp_pool_create_on(const struct mtp_place *place, const struct mtp_options *options,
                                 mtpool **pool);

#endif
