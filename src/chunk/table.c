#include "chunk/table.h"

#include "base/assert.h"
#include "chunk/directory.h"

enum {
    MOST_RETIRED = 64
};

struct mtp_table_slot {
    struct mtp_link link;
    struct mtp_link spare_link;
    _Atomic(struct mtp_chunk *) chunk;
};

static struct mtp_table_slot *take_slot(struct mtp_table *table)
{
    struct mtp_link *spare = mtp_stack_pop(&table->spare_slots);
    if (spare)
        return container_of(spare, struct mtp_table_slot, spare_link);
    struct mtp_table_slot *slot = mtp_meta_alloc(table->meta, sizeof *slot);
    if (slot)
        mtp_append_list_add(&table->slots, &slot->link);
    return slot;
}

struct mtp_chunk *mtp_table_new_chunk(struct mtp_table *table)
{
    struct mtp_chunk *chunk = mtp_meta_alloc(table->meta, sizeof *chunk);
    if (!chunk)
        return NULL;
    chunk->table = table;
    if ((chunk->slot = take_slot(table)))
        return chunk;
    mtp_meta_free(table->meta, chunk, sizeof *chunk);
    return NULL;
}

void mtp_table_publish(struct mtp_chunk *chunk)
{
    store_release(&chunk->slot->chunk, chunk); /* pairs with the load in mtp_table_next() */
}

void mtp_table_withdraw(struct mtp_chunk *chunk)
{
    store_relaxed(&chunk->slot->chunk, NULL);
}

static void recycle_retired(struct mtp_table *table, bool may_wait)
{
    if (mtp_mpsc_stack_is_empty(&table->retired) || (!may_wait && !mtp_there_are_no_readers()))
        return;
    struct mtp_link *chunks = mtp_mpsc_stack_take_all(&table->retired);
    mtp_race_point();
    bool have_no_readers = mtp_there_are_no_readers() || (may_wait && mtp_wait_for_grace_period());
    for (struct mtp_link *link; (link = mtp_list_pop(&chunks));) {
        if (have_no_readers) {
            mtp_meta_free(table->meta, link, sizeof(struct mtp_chunk));
            sub_relaxed(&table->retired_count, 1);
        } else {
            mtp_mpsc_stack_push(&table->retired, link);
        }
    }
}

void mtp_table_retire(struct mtp_table *table, struct mtp_chunk *chunk)
{
    MTP_ASSERT(chunk->table == table && !load_relaxed(&chunk->slot->chunk));
    mtp_stack_push(&table->spare_slots, &chunk->slot->spare_link);
    add_relaxed(&table->retired_count, 1);
    mtp_mpsc_stack_push(&table->retired, &chunk->link);
    recycle_retired(table, false);
}

void mtp_table_reclaim(struct mtp_table *table)
{
    recycle_retired(table, true);
}

void mtp_table_reclaim_if_due(struct mtp_table *table)
{
    if (unlikely(load_relaxed(&table->retired_count) > MOST_RETIRED))
        recycle_retired(table, true);
}

struct mtp_table_cursor mtp_table_begin(struct mtp_table *table)
{
    return (struct mtp_table_cursor){mtp_append_list_first(&table->slots)};
}

struct mtp_chunk *mtp_table_next(struct mtp_table_cursor *cursor)
{
    struct mtp_chunk *chunk = NULL;
    for (; cursor->slot && !chunk; cursor->slot = cursor->slot->next)
        chunk = load_acquire(&container_of(cursor->slot, struct mtp_table_slot, link)->chunk);
    return chunk;
}

/* The table may not be empty: in the child of a fork, a device pool is destroyed without releasing
 * its chunks. */
void mtp_table_close(struct mtp_table *table)
{
    struct mtp_table_cursor cursor = mtp_table_begin(table);
    for (struct mtp_chunk *chunk; (chunk = mtp_table_next(&cursor));)
        mtp_directory_remove(chunk);
    if (!mtp_there_are_no_readers() && !mtp_wait_for_grace_period())
        mtp_poll_until_no_readers();
}
