/* Memory for calls that come back into malloc while it starts, as from a tracer whose mmap() or
 * getenv() allocates. It is a small static array that is never reused, but for its last block. Its
 * one word of state is the bytes used, and a compare-and-swap on that takes or returns a block. */
#ifndef MTP_PRELOAD_EARLY_H
#define MTP_PRELOAD_EARLY_H

#include <stdbool.h>
#include <stddef.h>

/* `alignment` is a power of two, or 0. NULL when the array is full. */
void *mtp_early_alloc(size_t size, size_t alignment);
/* These take any block, and give 0 or false if it is not from here. */
size_t mtp_early_size(const void *block);
bool mtp_early_free(void *block);

#endif
