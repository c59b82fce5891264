/* The less frequent operations on depots and magazines. */
#include "slab/depot.h"

void mtp_magazine_flush(struct mtp_slabs *slabs, struct mtp_magazine *magazine)
{
    mtp_slabs_give(slabs, magazine->size_class, magazine->entries, magazine->count);
    mtp_magazine_destroy(magazine);
}

/* A depot limits its blocks, but not its metadata, and a nearly empty magazine may stay under newer
 * ones for a long time. So a magazine that is at most a quarter full is copied into a smaller
 * one. */
void mtp_depot_push_remainder(struct mtp_depot *depot, struct mtp_slabs *slabs,
                              struct mtp_magazine *magazine)
{
    size_t words = magazine->count * mtp_entry_words(slabs, magazine->size_class);
    if (words <= (size_t)1 << magazine->layout >> 2 &&
        mtp_depot_put(depot, slabs, mtp_shard_here(slabs), magazine->size_class, magazine->entries,
                      magazine->count))
        mtp_magazine_destroy(magazine);
    else
        mtp_depot_push(depot, slabs, magazine);
}

bool mtp_depot_take_block(struct mtp_depot *depot, struct mtp_slabs *slabs,
                          const struct mtp_block *block)
{
    size_t words = mtp_entry_words(slabs, block->size_class);
    struct mtp_link *magazines = NULL;
    bool found = false;
    mtp_depot_take_all(depot, slabs, block->size_class, &magazines);
    for (struct mtp_link *link; (link = mtp_list_pop(&magazines));) {
        struct mtp_magazine *magazine = mtp_magazine_of(link);
        if (!found &&
            mtp_entries_remove(magazine->entries, magazine->count, words, block->address)) {
            found = true;
            magazine->count--;
        }
        if (magazine->count)
            mtp_depot_push(depot, slabs, magazine);
        else
            mtp_magazine_destroy(magazine);
    }
    return found;
}

size_t mtp_depot_take_all(struct mtp_depot *depot, struct mtp_slabs *slabs, unsigned size_class,
                          struct mtp_link **list)
{
    size_t bytes = 0;
    struct mtp_magazine_stack *stack = &depot->stacks[size_class];
    for (struct mtp_magazine *magazine; (magazine = mtp_magazine_stack_pop(stack));) {
        sub_relaxed(&stack->bytes, mtp_magazine_bytes(slabs, magazine));
        bytes += mtp_magazine_bytes(slabs, magazine);
        mtp_list_push(list, &magazine->link);
    }
    return bytes;
}

size_t mtp_depot_bytes(struct mtp_depot *depot)
{
    size_t bytes = 0;
    for (unsigned size_class = 1; size_class < MTP_SMALL_CLASSES; size_class++)
        bytes += load_relaxed(&depot->stacks[size_class].bytes);
    return bytes;
}

void mtp_depot_after_fork(struct mtp_depot *depot, struct mtp_slabs *slabs)
{
    for (unsigned size_class = 1; size_class < MTP_SMALL_CLASSES; size_class++) {
        struct mtp_magazine_stack *stack = &depot->stacks[size_class];
        size_t bytes = 0;
        for (struct mtp_link *link = mtp_stack_peek(&stack->magazines); link; link = link->next)
            bytes += mtp_magazine_bytes(slabs, mtp_magazine_of(link));
        store_relaxed(&stack->bytes, bytes);
    }
}
