/* A heap with two arenas and one chunk, for the heap's tests. The chunk's addresses are not mapped,
 * since the heap never touches its memory. */
#ifndef TESTS_PARTS_HEAP_FIXTURE_H
#define TESTS_PARTS_HEAP_FIXTURE_H

#include "heap/arenas.h"
#include "support/tap.h"

#define BASE ((uintptr_t)1 << 40)

enum {
    UNIT = 4096,
    UNITS = 2048,
    CHUNK_SIZE = UNITS * UNIT,
    OWNERS = 2,
    MANY_HOLES = 2 * MTP_MOST_SLOTS_TO_STEAL_AT_ONCE
};

extern struct mtp_meta meta;
extern struct mtp_heap heap;
extern struct mtp_chunk chunk;
/* Only the first owner reuses its own pending extents. */
extern struct mtp_owner owners[OWNERS];
extern struct mtp_arena *arenas[2];
extern struct mtp_span *between_holes[MANY_HOLES];

/* Opens the heap with all of `chunk` in arenas[0]. */
void open_heap(void);
/* Opens it with enough holes to make arenas[0] a large arena. The spans that separate the holes are
 * in `between_holes`. The model does not cover this heap, so do not use take() or give() on it. */
void open_heap_of_many_holes(void);
void add_chunk(struct mtp_chunk *added);

/* These two keep a model of the state of each unit, and take() checks its span against it. */
struct mtp_span *take(size_t count, struct mtp_owner *owner, enum mtp_effort effort);
void give(struct mtp_span *span, struct mtp_owner *owner);
/* Returns the most adjacent units that the model allows this owner to take. */
size_t longest_run(const struct mtp_owner *owner);

/* Makes a taken span go to this arena when it is given back. */
void assign_to_arena(struct mtp_span *span, const struct mtp_arena *arena);
void finish_open_epoch(struct mtp_owner *owner);
void check_invariants(void);

#endif
