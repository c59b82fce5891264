/* How free blocks are written down outside the heap: in bins, magazines and batches.
 *
 * An entry is the block's address, followed by a pointer to its state if it keeps one, so that
 * handing it out needs no lookup. Large blocks always do; small ones unless the pool has checks
 * off and no streams. */
#ifndef MTP_SLAB_ENTRY_H
#define MTP_SLAB_ENTRY_H

#include "heap/span.h"

union mtp_word {
    void *block;
    mtp_state *state;
};

enum {
    MTP_UNTRACKED_WORDS = 1,
    MTP_TRACKED_WORDS = 2
};

/* The span of a large block's entry. */
static inline struct mtp_span *mtp_entry_span(const union mtp_word *entry)
{
    return container_of(entry[1].state, struct mtp_span, own_state);
}

/* Puts the last of `count` entries in the place of the one for `address`, if that is there. */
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
