#include "pool/registry.h"

/* Listings are never freed, and new ones go at the end, so that reports keep their order. */
struct mtp_listing {
    _Atomic(struct mtp_listing *) next;
    _Atomic bool is_taken;
    _Atomic(mtpool *) pool;
    struct mtp_gate pins;
};

static _Atomic(struct mtp_listing *) first_listing;

void mtp_registry_unpin(struct mtp_pool_cursor *cursor)
{
    if (cursor->is_pinned)
        mtp_gate_leave(&cursor->listing->pins);
    cursor->is_pinned = false;
}

mtpool *mtp_registry_next(struct mtp_pool_cursor *cursor)
{
    for (;;) {
        mtp_registry_unpin(cursor);
        cursor->listing = load_acquire(cursor->listing ? &cursor->listing->next : &first_listing);
        if (!cursor->listing)
            return NULL;
        cursor->is_pinned =
            load_relaxed(&cursor->listing->pool) && mtp_gate_try_enter(&cursor->listing->pins);
        mtpool *pool = cursor->is_pinned ? atomic_load(&cursor->listing->pool) : NULL;
        if (pool)
            return pool;
    }
}

bool mtp_registry_add(mtpool *pool)
{
    for (_Atomic(struct mtp_listing *) *place = &first_listing;;) {
        struct mtp_listing *listing = load_acquire(place);
        if (!listing) {
            struct mtp_listing *fresh = mtp_meta_alloc(&mtp_process_meta, sizeof *fresh);
            if (!fresh)
                return false;
            if (compare_swap(place, &listing, fresh))
                listing = fresh;
            else
                mtp_meta_free(&mtp_process_meta, fresh, sizeof *fresh);
        }
        if (!load_relaxed(&listing->is_taken) && !atomic_exchange(&listing->is_taken, true)) {
            pool->listing = listing;
            atomic_store(&listing->pool, pool);
            return true;
        }
        place = &listing->next;
    }
}

void mtp_registry_remove(mtpool *pool)
{
    struct mtp_listing *listing = pool->listing;
    atomic_store(&listing->pool, NULL);
    mtp_gate_await_empty(&listing->pins);
    atomic_store(&listing->is_taken, false);
}

void mtp_registry_after_fork(void)
{
    for (struct mtp_listing *listing = load_relaxed(&first_listing); listing;
         listing = load_relaxed(&listing->next))
        store_relaxed(&listing->pins.inside, 0);
}
