/* Finding, in one arena, the memory that can go back to the back end. */
#ifndef MTP_HEAP_RETURNABLE_H
#define MTP_HEAP_RETURNABLE_H

#include "heap/heap.h"

/* Adds it to `unused`. The pending extents of `owner`, which may be NULL, count as unused too. */
void mtp_arena_take_returnable(struct mtp_heap *heap, struct mtp_arena *arena,
                               enum mtp_unused_choice choice, struct mtp_owner *owner,
                               struct mtp_unused *unused);

#endif
