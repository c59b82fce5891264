/* The set of a stress run's live blocks. It detects every overlap from the addresses alone, so it
 * works for device memory too. Any thread may use it. */
#ifndef TOOL_LIVE_BLOCKS_H
#define TOOL_LIVE_BLOCKS_H

#include <stdbool.h>
#include <stddef.h>

struct extent {
    char *base;
    size_t size;
};

struct live_blocks;

struct live_blocks *live_blocks_create(size_t largest_size);
void live_blocks_destroy(struct live_blocks *set);

/* Returns false if the extent overlaps another, which is then stored in `overlapped`. The set keeps
 * the pointer, so `extent` must not move or change until it is removed. */
bool live_blocks_add(struct live_blocks *set, const struct extent *extent,
                     struct extent *overlapped);
void live_blocks_remove(struct live_blocks *set, const struct extent *extent);

#endif
