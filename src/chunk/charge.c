#include "chunk/charge.h"

#include "base/assert.h"

void mtp_store_set_ceiling(struct mtp_store *store, size_t ceiling)
{
    ceiling = min_size(ceiling, load_relaxed(&store->limit));
    if (atomic_exchange(&store->ceiling, ceiling) < ceiling)
        mtp_changes_note_move(&store->changes);
}

void mtp_store_refund(struct mtp_store *store, size_t size)
{
    __attribute__((unused)) size_t charged = atomic_fetch_sub(&store->charged, size);
    MTP_ASSERT(charged >= size);
}

/* A thread that lowers the ceiling reads `charged` afterwards. So either that thread sees this
 * charge, or the second check here sees the new ceiling. */
bool mtp_store_charge(struct mtp_store *store, size_t size)
{
    size_t charged = load_relaxed(&store->charged);
    do {
        if (size > subtract_or_zero(atomic_load(&store->ceiling), charged))
            return false;
        mtp_race_point();
    } while (!compare_swap(&store->charged, &charged, charged + size));
    if (charged + size <= atomic_load(&store->ceiling))
        return true;
    mtp_store_refund(store, size);
    return false;
}

void mtp_store_count_taken(struct mtp_store *store, size_t size)
{
    mtp_changes_note_move(&store->changes);
    add_relaxed(&store->allocs, 1);
    atomic_raise(&store->peak_reserved, add_relaxed(&store->reserved, size) + size);
}

void mtp_store_count_returned(struct mtp_store *store, size_t size)
{
    mtp_changes_note_move(&store->changes);
    add_relaxed(&store->frees, 1);
    sub_relaxed(&store->reserved, size);
    mtp_store_refund(store, size);
}
