/* Keeping a store to its limit. Bytes are charged before the back end is asked for them and
 * refunded after it has them back, so calls that are in flight together cannot pass the limit. */
#ifndef MTP_CHUNK_CHARGE_H
#define MTP_CHUNK_CHARGE_H

#include "chunk/store.h"

static inline size_t mtp_store_room(struct mtp_store *store)
{
    return subtract_or_zero(atomic_load(&store->ceiling), atomic_load(&store->charged));
}

/* It never goes above the limit. */
void mtp_store_set_ceiling(struct mtp_store *store, size_t ceiling);

/* False, having changed nothing, if there is no room under the ceiling. */
bool mtp_store_charge(struct mtp_store *store, size_t size);
void mtp_store_refund(struct mtp_store *store, size_t size);

/* For a call of the back end that has succeeded. The second refunds too. */
void mtp_store_count_taken(struct mtp_store *store, size_t size);
void mtp_store_count_returned(struct mtp_store *store, size_t size);

#endif
