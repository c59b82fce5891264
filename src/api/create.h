/* Making pools. Failures note their cause. */
#ifndef MTP_API_CREATE_H
#define MTP_API_CREATE_H

#include "supply/state.h"

/* What the maker of a pool decides, beyond the options. */
struct mtp_pool_role {
    struct mtp_supply *room; /* zeroed memory for the pool, or NULL to map some */
    enum mtp_slot slot;
    bool serves_libc;
};

extern const struct mtp_pool_role mtp_ordinary_role;

/* The library's defaults, then the place's. */
struct mtp_options mtp_options_of_place(const struct mtp_place_id *id);
mtpool_status mtp_pool_create_at(const struct mtp_place_id *id, const struct mtp_options *options,
                                 const struct mtp_pool_role *role, mtpool **pool);
/* Takes over an open place. */
mtpool_status mtp_pool_create_on(const struct mtp_place *place, const struct mtp_options *options,
                                 mtpool **pool);

#endif
