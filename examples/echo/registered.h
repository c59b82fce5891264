/* A host pool whose chunks are registered buffers of some io_uring rings. A chunk has the same
 * index in every ring, so any thread can use any block. */
#ifndef EXAMPLES_ECHO_REGISTERED_H
#define EXAMPLES_ECHO_REGISTERED_H

#include <mtpool/mtpool.h>

#include <liburing.h>
#include <stdatomic.h>

enum {
    MAX_REGISTERED_CHUNKS = 1024
};

struct registry {
    struct io_uring *rings; /* each with a sparse table of MAX_REGISTERED_CHUNKS buffers */
    unsigned ring_count;
    atomic_bool taken[MAX_REGISTERED_CHUNKS];
};

/* The registry and its rings must outlive the pool. */
mtpool *registered_pool_create(struct registry *registry);

/* The buffer index for a fixed read or write at any address in a live block; else -1. */
int registered_index(mtpool *pool, const void *address);

#endif
