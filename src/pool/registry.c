#include "pool/registry.h"

#include "base/assert.h"

/* A new pool reuses the first unused entry. New entries go at the end of the list, so that reports
 * keep their order. */
struct mtp_registry_entry {
    _Atomic(struct mtp_registry_entry *) next;
    _Atomic bool is_taken; /* a pool has the entry, or is still being removed from it */
    _Atomic(mtpool *) pool;
    struct mtp_gate pins;
    _Atomic bool is_active; /* the entry is on the `active` stack, or is about to be */
    struct mtp_link active_link;
};

static _Atomic(struct mtp_registry_entry *) first_entry;
static struct mtp_mpsc_stack active;

static mtpool *pin(struct mtp_pool_cursor *cursor)
{
    cursor->is_pinned = load_relaxed(&cursor->registry_entry->pool) &&
                        mtp_gate_try_enter(&cursor->registry_entry->pins);
    return cursor->is_pinned ? atomic_load(&cursor->registry_entry->pool) : NULL;
}

void mtp_registry_unpin(struct mtp_pool_cursor *cursor)
{
    if (cursor->is_pinned)
        mtp_gate_leave(&cursor->registry_entry->pins);
    cursor->is_pinned = false;
}

mtpool *mtp_registry_next(struct mtp_pool_cursor *cursor)
{
    for (;;) {
        mtp_registry_unpin(cursor);
        /* Pairs with the swap in mtp_registry_add(). */
        cursor->registry_entry =
            load_acquire(cursor->registry_entry ? &cursor->registry_entry->next : &first_entry);
        if (!cursor->registry_entry)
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
           (pool->is_lost_to_fork || !selection.has(pool, selection.key)))
        continue;
    return pool;
}

bool mtp_registry_add(mtpool *pool)
{
    for (_Atomic(struct mtp_registry_entry *) *link = &first_entry;;) {
        /* This pairs with the swap below. */
        struct mtp_registry_entry *entry = load_acquire(link);
        if (!entry) {
            struct mtp_registry_entry *fresh = mtp_meta_alloc(&mtp_process_meta, sizeof *fresh);
            if (!fresh)
                return false;
            if (compare_swap(link, &entry, fresh))
                entry = fresh;
            else
                mtp_meta_free(&mtp_process_meta, fresh, sizeof *fresh);
        }
        if (!load_relaxed(&entry->is_taken) && !atomic_exchange(&entry->is_taken, true)) {
            pool->registry_entry = entry;
            atomic_store(&entry->pool, pool);
            return true;
        }
        link = &entry->next;
    }
}

void mtp_registry_remove(mtpool *pool)
{
    struct mtp_registry_entry *entry = pool->registry_entry;
    MTP_ASSERT(atomic_load(&entry->pool) == pool);
    atomic_store(&entry->pool, NULL);
    mtp_gate_await_empty(&entry->pins);
    atomic_store(&entry->is_taken, false);
}

void mtp_registry_activate(mtpool *pool)
{
    if (!atomic_exchange(&pool->registry_entry->is_active, true))
        mtp_mpsc_stack_push(&active, &pool->registry_entry->active_link);
}

void mtp_registry_visit_active(bool (*visit)(mtpool *pool, void *context), void *context)
{
    struct mtp_link *links = mtp_mpsc_stack_take_all(&active);
    for (struct mtp_link *link; (link = mtp_list_pop(&links));) {
        struct mtp_pool_cursor cursor = {
            .registry_entry = container_of(link, struct mtp_registry_entry, active_link)};
        atomic_exchange(&cursor.registry_entry->is_active, false);
        mtpool *pool = pin(&cursor);
        if (pool && visit(pool, context))
            mtp_registry_activate(pool);
        mtp_registry_unpin(&cursor);
    }
}

void mtp_registry_after_fork(void)
{
    mtp_mpsc_stack_take_all(&active);
    for (struct mtp_registry_entry *entry = load_relaxed(&first_entry); entry;
         entry = load_relaxed(&entry->next)) {
        store_relaxed(&entry->pins.inside, 0);
        store_relaxed(&entry->is_active, false);
    }
}
