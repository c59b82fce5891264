/* The format in which bins, magazines and batches store free blocks.
 *
 * An entry is the block's address, followed by a pointer to the block's state if it has one, so
 * that allocating the block needs no lookup. Such a block is called tracked. Large blocks are
 * always tracked. Small blocks are tracked unless the pool has its checks off and has no
 * streams. */
#ifndef MTP_SLAB_ENTRY_H
#define MTP_SLAB_ENTRY_H

#include "heap/span.h"

union mtp_word {
    void *block;
    mtp_state *state;
};

enum {
    /* The number of words in an entry. */
    MTP_UNTRACKED_WORDS = 1,
    MTP_TRACKED_WORDS = 2
};

/* Returns the span of the large block that `entry` describes. */
static inline struct mtp_span *mtp_entry_span(const union mtp_word *entry)
{
    return container_of(entry[1].state, struct mtp_span, own_state);
}

/* Removes the entry for `address` by overwriting it with the last of the `count` entries. Returns
 * false if there is no such entry. Otherwise the caller lowers its count. */
static inline bool mtp_entries_remove(union mtp_word *entries, size_t count, size_t words,
                                      uintptr_t address)
{
    for (size_t i = count; i-- > 0;) {
        if ((uintptr_t)entries[i * words].block != address)
            continue;
        for (size_t word = 0; word < words; word++)
            entries[i * words + word] = entries[(count - 1) * words + word];
        return true;
    }
    return false;
}

#endif
