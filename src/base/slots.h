/* A small lock-free set of pointers, stored as an append-only list of cache lines with seven slots
 * each. Lines are never removed, so a reader can walk the set at any time. */
#ifndef MTP_BASE_SLOTS_H
#define MTP_BASE_SLOTS_H

#include "base/meta.h"

struct mtp_slot_line {
    struct mtp_link link;
    _Atomic(void *) slots[7];
};

/* Adds `item`, which must not be NULL. Returns false for lack of metadata. */
bool mtp_slots_add(struct mtp_append_list *lines, struct mtp_meta *meta, void *item);
void mtp_slots_remove(struct mtp_append_list *lines, void *item);

struct mtp_slots_cursor {
    struct mtp_link *line;
    size_t slot;
};

static inline struct mtp_slots_cursor mtp_slots_begin(struct mtp_append_list *lines)
{
    return (struct mtp_slots_cursor){.line = mtp_append_list_first(lines)};
}

/* Returns the next item, or NULL at the end. */
static inline void *mtp_slots_next(struct mtp_slots_cursor *cursor)
{
    for (; cursor->line; cursor->line = cursor->line->next, cursor->slot = 0) {
        struct mtp_slot_line *line = container_of(cursor->line, struct mtp_slot_line, link);
        while (cursor->slot < countof(line->slots)) {
            void *item = atomic_load(&line->slots[cursor->slot++]);
            if (item)
                return item;
        }
    }
    return NULL;
}

#endif
