/* Seeded draws that cost a few instructions, so that the allocator is what gets measured. */
#ifndef BENCH_RANDOM_H
#define BENCH_RANDOM_H

#include <stddef.h>
#include <stdint.h>

enum {
    MIX_QUANTILES = 4096
};

/* Log-uniform sizes. The table is drawn from at random, never walked in order: a branch
 * predictor would learn a sequence that repeats. */
struct size_mix {
    uint32_t quantiles[MIX_QUANTILES];
};

void size_mix_init(struct size_mix *mix, size_t smallest, size_t largest);

static inline uint64_t random_seed(unsigned thread)
{
    return (thread + UINT64_C(1)) * UINT64_C(0x9e3779b97f4a7c15);
}

/* A linear congruential generator; only its high bits are any good. */
static inline uint32_t random_below(uint64_t *state, uint32_t bound)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)((*state >> 32) * bound >> 32);
}

static inline size_t random_size(uint64_t *state, const struct size_mix *mix)
{
    return mix->quantiles[random_below(state, MIX_QUANTILES)];
}

#endif
