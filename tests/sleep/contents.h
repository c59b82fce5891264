/* Pools that can sleep, and blocks with known contents, on the simulated CUDA driver. */
#ifndef TESTS_SLEEP_CONTENTS_H
#define TESTS_SLEEP_CONTENTS_H

#include "sim/sim.h"
#include "support/checks.h"

#define PIECE (4 * MIB)

/* "virtual=on" and these options, on device 0. The first call makes that device one whose pieces
 * have PIECE bytes, unless the test has chosen its size. */
mtpool *open_pool(const char *options);
mtpool *open_private_pool(mtpool *parent);
mtpool *backup_pool(void);

static inline mtpool_status save(mtpool *pool)
{
    return mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, backup_pool());
}

static inline mtpool_status discard(mtpool *pool)
{
    return mtpool_sleep(pool, MTPOOL_SLEEP_DISCARD, NULL);
}

/* A block's bytes are random, from its seed. */
struct block {
    char *base;
    size_t size;
    uint64_t seed;
};

/* Gives memory new contents, and waits for that. */
struct block fill(void *base, size_t size);
struct block filled_block(mtpool *pool, size_t size);
bool is_intact(struct block block);
void queue_copy(void *stream, void *to, const void *from, size_t size);

/* Blocks from slabs, from caches and from the heap, with holes between them. */
struct mixture {
    struct block blocks[6];
};

struct mixture fill_mixture(mtpool *pool);
bool mixture_is_intact(const struct mixture *mixture);

#endif
