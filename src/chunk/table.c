#include "chunk/table.h"

#include "base/os.h"

#include <urcu/urcu-bp.h>

enum {
    MOST_RETIRED = 64
};

struct page {
    struct mtp_link link;
    _Atomic(struct mtp_chunk *) slots[63];
};

static struct mtp_chunk set_aside; /* in a slot whose chunk is not published */
static _Atomic bool rcu_is_unsafe;

static bool take_slot(struct mtp_table *table, struct mtp_chunk *chunk)
{
    for (struct mtp_link *link = mtp_roster_first(&table->pages); link; link = link->next) {
        struct page *page = container_of(link, struct page, link);
        for (size_t i = 0; i < countof(page->slots); i++) {
            chunk->slot = &page->slots[i];
            struct mtp_chunk *seen = load_relaxed(chunk->slot);
            if (!seen && compare_swap(chunk->slot, &seen, &set_aside))
                return true;
        }
    }
    struct page *page = mtp_meta_alloc(table->meta, sizeof *page);
    if (!page)
        return false;
    chunk->slot = &page->slots[0];
    store_relaxed(chunk->slot, &set_aside);
    mtp_roster_add(&table->pages, &page->link);
    return true;
}

struct mtp_chunk *mtp_table_new_chunk(struct mtp_table *table)
{
    struct mtp_chunk *chunk = mtp_meta_alloc(table->meta, sizeof *chunk);
    if (!chunk || take_slot(table, chunk))
        return chunk;
    mtp_meta_free(table->meta, chunk, sizeof *chunk);
    return NULL;
}

void mtp_table_publish(struct mtp_chunk *chunk)
{
    store_release(chunk->slot, chunk); /* pairs with the load in mtp_table_next() */
}

void mtp_table_withdraw(struct mtp_chunk *chunk)
{
    atomic_store(chunk->slot, &set_aside);
}

static void recycle(struct mtp_table *table, struct mtp_link *chunks)
{
    for (struct mtp_link *link; (link = mtp_list_pop(&chunks));) {
        mtp_meta_free(table->meta, link, sizeof(struct mtp_chunk));
        sub_relaxed(&table->retired_count, 1);
    }
}

/* liburcu aborts if membarrier has been denied since it started, and deadlocks if the program
 * calls us from a read-side section of its own. */
static bool wait_for_grace_period(struct mtp_table *table)
{
    if (load_relaxed(&rcu_is_unsafe) || !mtp_os_barrier_all_threads(false) ||
        urcu_bp_read_ongoing())
        return false;
    urcu_bp_synchronize_rcu();
    tsan_acquire(table);
    return true;
}

static void recycle_retired(struct mtp_table *table, bool may_wait)
{
    if (mtp_inbox_is_empty(&table->retired))
        return;
    struct mtp_link *chunks = mtp_inbox_take_all(&table->retired);
    mtp_race_point();
    /* An update rather than a load, so that it pairs with the one in mtp_table_read_lock(): an
     * inspector that it misses sees everything that unlinked these chunks. */
    if (atomic_fetch_add(&table->inspectors, 0) == 0 ||
        (may_wait && wait_for_grace_period(table))) {
        recycle(table, chunks);
        return;
    }
    for (struct mtp_link *link; (link = mtp_list_pop(&chunks));)
        mtp_inbox_push(&table->retired, link);
}

void mtp_table_retire(struct mtp_table *table, struct mtp_chunk *chunk)
{
    atomic_store(chunk->slot, NULL);
    add_relaxed(&table->retired_count, 1);
    mtp_inbox_push(&table->retired, &chunk->link);
    if (!load_relaxed(&table->inspectors))
        recycle_retired(table, false);
}

void mtp_table_reclaim(struct mtp_table *table)
{
    recycle_retired(table, true);
}

void mtp_table_read_lock(struct mtp_table *table)
{
    atomic_fetch_add(&table->inspectors, 1);
    if (!load_relaxed(&rcu_is_unsafe))
        urcu_bp_read_lock();
}

void mtp_table_read_unlock(struct mtp_table *table)
{
    tsan_release(table);
    if (!load_relaxed(&rcu_is_unsafe))
        urcu_bp_read_unlock();
    bool was_last = atomic_fetch_sub(&table->inspectors, 1) == 1;
    bool piled_up = load_relaxed(&table->retired_count) > MOST_RETIRED;
    if (was_last || piled_up)
        recycle_retired(table, piled_up);
}

struct mtp_table_cursor mtp_table_begin(struct mtp_table *table)
{
    return (struct mtp_table_cursor){.page = mtp_roster_first(&table->pages)};
}

struct mtp_chunk *mtp_table_next(struct mtp_table_cursor *cursor)
{
    for (; cursor->page; cursor->page = cursor->page->next, cursor->slot = 0) {
        struct page *page = container_of(cursor->page, struct page, link);
        while (cursor->slot < countof(page->slots)) {
            struct mtp_chunk *chunk = load_acquire(&page->slots[cursor->slot++]);
            if (chunk && chunk != &set_aside)
                return chunk;
        }
    }
    return NULL;
}

void mtp_table_after_fork(struct mtp_table *table)
{
    store_relaxed(&rcu_is_unsafe, true);
    store_relaxed(&table->inspectors, 0);
}
