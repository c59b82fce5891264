#include "pool/registry.h"

/* New ones go at the end, so that reports keep their order. */
struct mtp_listing {
    _Atomic(struct mtp_listing *) next;
    _Atomic bool is_taken;
    _Atomic(mtpool *) pool;
    struct mtp_gate pins;
    _Atomic bool is_awake; /* in the inbox, or in the hands of one who will put it there */
    struct mtp_link awake_link;
};

static _Atomic(struct mtp_listing *) first_listing;
static struct mtp_inbox awake;

static mtpool *pin(struct mtp_pool_cursor *cursor)
{
    cursor->is_pinned =
        load_relaxed(&cursor->listing->pool) && mtp_gate_try_enter(&cursor->listing->pins);
    return cursor->is_pinned ? atomic_load(&cursor->listing->pool) : NULL;
}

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
        /* Pairs with the swap in mtp_registry_add(). */
        cursor->listing = load_acquire(cursor->listing ? &cursor->listing->next : &first_listing);
        if (!cursor->listing)
            return NULL;
        mtpool *pool = pin(cursor);
        if (pool)
            return pool;
    }
}

static bool is_wanted_pool(const mtpool *pool, const void *wanted)
{
    return !wanted || pool == wanted;
}

struct mtp_selection mtp_select_pool(const mtpool *pool)
{
    return (struct mtp_selection){is_wanted_pool, pool};
}

mtpool *mtp_registry_next_of(struct mtp_pool_cursor *cursor, struct mtp_selection selection)
{
    mtpool *pool;
    while ((pool = mtp_registry_next(cursor)) &&
           (pool->is_forked_away || !selection.has(pool, selection.key)))
        continue;
    return pool;
}

bool mtp_registry_add(mtpool *pool)
{
    for (_Atomic(struct mtp_listing *) *place = &first_listing;;) {
        struct mtp_listing *listing = load_acquire(place); /* pairs with the swap below */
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

void mtp_registry_wake(mtpool *pool)
{
    if (!atomic_exchange(&pool->listing->is_awake, true))
        mtp_inbox_push(&awake, &pool->listing->awake_link);
}

void mtp_registry_visit_awake(bool (*visit)(mtpool *pool, void *context), void *context)
{
    struct mtp_link *links = mtp_inbox_take_all(&awake);
    for (struct mtp_link *link; (link = mtp_list_pop(&links));) {
        struct mtp_pool_cursor cursor = {.listing =
                                             container_of(link, struct mtp_listing, awake_link)};
        atomic_exchange(&cursor.listing->is_awake, false);
        mtpool *pool = pin(&cursor);
        if (pool && visit(pool, context))
            mtp_registry_wake(pool);
        mtp_registry_unpin(&cursor);
    }
}

void mtp_registry_after_fork(void)
{
    mtp_inbox_take_all(&awake);
    for (struct mtp_listing *listing = load_relaxed(&first_listing); listing;
         listing = load_relaxed(&listing->next)) {
        store_relaxed(&listing->pins.inside, 0);
        store_relaxed(&listing->is_awake, false);
    }
}
