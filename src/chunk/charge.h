/* Enforces a store's limit. Bytes are charged before they are requested from the back end, and
 * refunded after the back end has taken them back, so concurrent calls cannot together exceed the
 * limit. */
#ifndef MTP_CHUNK_CHARGE_H
#define MTP_CHUNK_CHARGE_H

#include "chunk/store.h"

/* Returns the bytes that can still be charged. */
static inline size_t mtp_store_room(struct mtp_store *store)
{
    return subtract_or_zero(atomic_load(&store->ceiling), atomic_load(&store->charged));
}

/* Sets the ceiling for charges, but never above the limit. */
void mtp_store_set_ceiling(struct mtp_store *store, size_t ceiling);

/* Returns false, with nothing charged, if `size` bytes do not fit under the ceiling. */
bool mtp_store_charge(struct mtp_store *store, size_t size);
void mtp_store_refund(struct mtp_store *store, size_t size);

/* These update the statistics after a successful call of the back end. mtp_store_count_returned()
 * also refunds the bytes. */
void mtp_store_count_taken(struct mtp_store *store, size_t size);
void mtp_store_count_returned(struct mtp_store *store, size_t size);

#endif
