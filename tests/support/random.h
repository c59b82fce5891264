/* Seeded random numbers. The state is one word, and any value is a good seed. */
#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* A different seed for each `index`. TEST_SEED in the environment chooses another family. */
static inline uint64_t random_seed(uint64_t index)
{
    const char *family = getenv("TEST_SEED");
    return (family ? strtoull(family, NULL, 0) << 32 : 0) + index;
}

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

static inline size_t random_below(uint64_t *state, size_t bound)
{
    return (size_t)(random_next(state) % bound);
}

/* From `least` (above 0) to `most`, each doubling about as likely as the next. */
static inline size_t random_size(uint64_t *state, size_t least, size_t most)
{
    size_t doublings = (size_t)(64 - __builtin_clzll(most / least));
    for (;;) {
        size_t low = least << random_below(state, doublings);
        size_t size = low + random_below(state, low);
        if (size <= most || least == most)
            return size <= most ? size : most;
    }
}

#endif
