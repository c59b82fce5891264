/* A depot holds magazines: batches of free small blocks that one thread leaves and another takes,
 * each with one compare-and-swap. That is how blocks travel from a consumer back to a producer. */
#ifndef MTP_SLAB_DEPOT_H
#define MTP_SLAB_DEPOT_H

#include "slab/slab.h"

struct mtp_magazine {
    struct mtp_link link;
    uint32_t allocated_size;
    uint16_t count;
    uint8_t size_class;
    union mtp_word entries[];
};

struct mtp_shelf {
    struct mtp_stack magazines;
    _Atomic size_t blocks; /* raised before a push, and lowered after a pop */
} MTP_OWN_LINE;

/* All zeroes is an empty one. */
struct mtp_depot {
    struct mtp_shelf shelves[MTP_LAST_SMALL_CLASS + 1];
};

static inline struct mtp_magazine *mtp_magazine_of(struct mtp_link *link)
{
    return container_of(link, struct mtp_magazine, link);
}

static inline size_t mtp_magazine_bytes(const struct mtp_magazine *magazine)
{
    return magazine->count * mtp_class_size(magazine->size_class);
}

/* With room for `count` entries, which the caller writes. NULL for lack of metadata. */
struct mtp_magazine *mtp_magazine_create(struct mtp_slabs *slabs, unsigned size_class,
                                         size_t count);
void mtp_magazine_destroy(struct mtp_slabs *slabs, struct mtp_magazine *magazine);
/* Returns its blocks to their slabs, and destroys it. */
void mtp_magazine_dissolve(struct mtp_slabs *slabs, struct mtp_magazine *magazine);

void mtp_depot_push(struct mtp_depot *depot, struct mtp_magazine *magazine);
/* Pushes a copy of some entries. False for lack of metadata. */
bool mtp_depot_put(struct mtp_depot *depot, struct mtp_slabs *slabs, unsigned size_class,
                   const union mtp_word *entries, size_t count);
/* Takes up to `wanted` entries from the latest magazine. */
size_t mtp_depot_take(struct mtp_depot *depot, struct mtp_slabs *slabs, unsigned size_class,
                      union mtp_word *entries, size_t wanted);

/* The same from a magazine in the caller's hands, whose rest goes to the depot. */
size_t mtp_depot_unload(struct mtp_depot *depot, struct mtp_slabs *slabs,
                        struct mtp_magazine *magazine, union mtp_word *entries, size_t wanted);
/* Takes one particular block, if it is here. */
bool mtp_depot_take_block(struct mtp_depot *depot, struct mtp_slabs *slabs,
                          const struct mtp_block *block);

/* Moves a class's magazines to a private list, and returns their bytes. */
size_t mtp_depot_take_all(struct mtp_depot *depot, unsigned size_class, struct mtp_link **list);
/* Dissolves every magazine, and returns their bytes. */
size_t mtp_depot_flush(struct mtp_depot *depot, struct mtp_slabs *slabs);

/* Whether a class has more than is worth keeping from the rest of the pool. */
bool mtp_depot_is_crowded(struct mtp_depot *depot, unsigned size_class);
size_t mtp_depot_bytes(struct mtp_depot *depot);

/* Counts the blocks again, since vanished threads may have had some in hand. */
void mtp_depot_after_fork(struct mtp_depot *depot);

#endif
