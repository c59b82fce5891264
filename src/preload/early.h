/* Serves the calls that reenter malloc() while the pool is being created, for example from a
 * tracing library whose mmap() or getenv() allocates.
 *
 * This is a bump allocator over a small static buffer. Only the most recent block can be reclaimed.
 * The only state is the number of bytes used, which is updated by compare-and-swap. */
#ifndef MTP_PRELOAD_EARLY_H
#define MTP_PRELOAD_EARLY_H

#include <stdbool.h>
#include <stddef.h>

/* `alignment` is a power of two, or 0 for the default. Returns NULL if the buffer is full. */
void *mtp_early_alloc(size_t size, size_t alignment);
/* Returns the size of a block from mtp_early_alloc(), or 0 for any other pointer. */
size_t mtp_early_size(const void *block);
/* Frees a block from mtp_early_alloc(). Returns false for any other pointer. */
bool mtp_early_free(void *block);

#endif
