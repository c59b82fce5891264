#include "slab/depot.h"

#include "base/tuning.h"

#include <string.h>

struct mtp_magazine *mtp_magazine_create(struct mtp_slabs *slabs, unsigned size_class, size_t count)
{
    size_t size = sizeof(struct mtp_magazine) +
                  count * mtp_entry_words(slabs, size_class) * sizeof(union mtp_word);
    /* Each size of record keeps its own high-water mark, so magazines use few. */
    size = (size_t)2 << highest_bit(size - 1);
    struct mtp_magazine *magazine = mtp_meta_alloc_dirty(slabs->meta, size);
    if (magazine) {
        magazine->allocated_size = (uint32_t)size;
        magazine->count = (uint16_t)count;
        magazine->size_class = (uint8_t)size_class;
    }
    return magazine;
}

void mtp_magazine_destroy(struct mtp_slabs *slabs, struct mtp_magazine *magazine)
{
    mtp_meta_free(slabs->meta, magazine, magazine->allocated_size);
}

void mtp_magazine_dissolve(struct mtp_slabs *slabs, struct mtp_magazine *magazine)
{
    mtp_slabs_give(slabs, magazine->size_class, magazine->entries, magazine->count);
    mtp_magazine_destroy(slabs, magazine);
}

void mtp_depot_push(struct mtp_depot *depot, struct mtp_magazine *magazine)
{
    struct mtp_shelf *shelf = &depot->shelves[magazine->size_class];
    atomic_fetch_add(&shelf->blocks, magazine->count);
    mtp_stack_push(&shelf->magazines, &magazine->link);
}

bool mtp_depot_put(struct mtp_depot *depot, struct mtp_slabs *slabs, unsigned size_class,
                   const union mtp_word *entries, size_t count)
{
    struct mtp_magazine *magazine = mtp_magazine_create(slabs, size_class, count);
    if (!magazine)
        return false;
    memcpy(magazine->entries, entries,
           count * mtp_entry_words(slabs, size_class) * sizeof *entries);
    mtp_depot_push(depot, magazine);
    return true;
}

static struct mtp_magazine *pop(struct mtp_shelf *shelf)
{
    struct mtp_link *link = atomic_load(&shelf->blocks) ? mtp_stack_pop(&shelf->magazines) : NULL;
    return link ? mtp_magazine_of(link) : NULL;
}

size_t mtp_depot_unload(struct mtp_depot *depot, struct mtp_slabs *slabs,
                        struct mtp_magazine *magazine, union mtp_word *entries, size_t wanted)
{
    size_t words = mtp_entry_words(slabs, magazine->size_class);
    size_t taken = min_size(wanted, magazine->count);
    magazine->count = (uint16_t)(magazine->count - taken);
    memcpy(entries, magazine->entries + magazine->count * words, taken * words * sizeof *entries);
    if (magazine->count)
        mtp_depot_push(depot, magazine);
    else
        mtp_magazine_destroy(slabs, magazine);
    return taken;
}

size_t mtp_depot_take(struct mtp_depot *depot, struct mtp_slabs *slabs, unsigned size_class,
                      union mtp_word *entries, size_t wanted)
{
    struct mtp_shelf *shelf = &depot->shelves[size_class];
    struct mtp_magazine *magazine = pop(shelf);
    if (!magazine)
        return 0;
    size_t count = magazine->count;
    size_t taken = mtp_depot_unload(depot, slabs, magazine, entries, wanted);
    sub_relaxed(&shelf->blocks, count);
    return taken;
}

bool mtp_depot_take_block(struct mtp_depot *depot, struct mtp_slabs *slabs,
                          const struct mtp_block *block)
{
    size_t words = mtp_entry_words(slabs, block->size_class);
    struct mtp_link *magazines = NULL;
    bool found = false;
    mtp_depot_take_all(depot, block->size_class, &magazines);
    for (struct mtp_link *link; (link = mtp_list_pop(&magazines));) {
        struct mtp_magazine *magazine = mtp_magazine_of(link);
        if (!found &&
            mtp_entries_remove(magazine->entries, magazine->count, words, block->address)) {
            found = true;
            magazine->count--;
        }
        if (magazine->count)
            mtp_depot_push(depot, magazine);
        else
            mtp_magazine_destroy(slabs, magazine);
    }
    return found;
}

size_t mtp_depot_take_all(struct mtp_depot *depot, unsigned size_class, struct mtp_link **list)
{
    struct mtp_shelf *shelf = &depot->shelves[size_class];
    size_t bytes = 0;
    for (struct mtp_magazine *magazine; (magazine = pop(shelf));) {
        sub_relaxed(&shelf->blocks, magazine->count);
        bytes += mtp_magazine_bytes(magazine);
        mtp_list_push(list, &magazine->link);
    }
    return bytes;
}

size_t mtp_depot_flush(struct mtp_depot *depot, struct mtp_slabs *slabs)
{
    struct mtp_link *magazines = NULL;
    size_t bytes = 0;
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++)
        bytes += mtp_depot_take_all(depot, size_class, &magazines);
    for (struct mtp_link *link; (link = mtp_list_pop(&magazines));)
        mtp_magazine_dissolve(slabs, mtp_magazine_of(link));
    return bytes;
}

bool mtp_depot_is_crowded(struct mtp_depot *depot, unsigned size_class)
{
    size_t blocks = load_relaxed(&depot->shelves[size_class].blocks);
    return blocks >= MTP_FEWEST_CROWDED_BLOCKS &&
           blocks * mtp_class_size(size_class) >= MTP_CROWDED_BYTES;
}

size_t mtp_depot_bytes(struct mtp_depot *depot)
{
    size_t bytes = 0;
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++)
        bytes += load_relaxed(&depot->shelves[size_class].blocks) * mtp_class_size(size_class);
    return bytes;
}

void mtp_depot_after_fork(struct mtp_depot *depot)
{
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        struct mtp_shelf *shelf = &depot->shelves[size_class];
        size_t blocks = 0;
        for (struct mtp_link *link = mtp_stack_peek(&shelf->magazines); link; link = link->next)
            blocks += mtp_magazine_of(link)->count;
        store_relaxed(&shelf->blocks, blocks);
    }
}
