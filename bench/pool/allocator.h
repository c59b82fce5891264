/* The allocators under test. Every call to one is a single indirect call into its shared library:
 * through a pointer for a peer, and through the GOT for the pool. */
#ifndef BENCH_ALLOCATOR_H
#define BENCH_ALLOCATOR_H

#include "common/common.h"

#include <mtpool/mtpool.h>

enum interface {
    VIA_MALLOC,
    VIA_POOL,
    VIA_STREAM
};

enum allocator_id {
    POOL_ON_DEVICE,
    POOL_ON_STREAMS,
    POOL_ON_HOST,
    GLIBC,
    MIMALLOC,
    JEMALLOC,
    TCMALLOC,
    ALLOCATOR_COUNT
};

struct allocator {
    const char *name;
    enum interface interface;
    const char *place;   /* of a pool; NULL for the device that costs nothing */
    const char *library; /* of a peer */
    void *(*malloc)(size_t size);
    void (*free)(void *block);
};

extern struct allocator allocators[ALLOCATOR_COUNT];

/* NULL for an unknown name. */
struct allocator *find_allocator(const char *name);

/* Call first in main() before loading any peer but glibc: it may restart the program. */
void make_room_for_peers(char **argv);
/* Says why, and returns false, for a peer that is not installed. */
bool load_allocator(struct allocator *allocator);

/* One thread's way to an allocator. */
struct client {
    void *(*malloc)(size_t size);
    void (*free)(void *block);
    mtpool *pool;
    mtpool_stream *stream;
};

/* Timed loops are compiled once for each interface, so none pays for the choice. */
#define SPECIALIZED static inline __attribute__((always_inline))

SPECIALIZED void *client_alloc(const struct client *client, enum interface via, size_t size)
{
    void *block = via == VIA_MALLOC ? client->malloc(size)
                  : via == VIA_POOL ? mtpool_alloc(client->pool, size)
                                    : mtpool_alloc_async(client->stream, size);
    if (!block)
        give_up("%s", via == VIA_MALLOC ? "malloc failed" : mtpool_last_error());
    return block;
}

/* A refused free shows afterwards, in the pool's figures. */
SPECIALIZED void client_free(const struct client *client, enum interface via, void *block)
{
    if (via == VIA_MALLOC)
        client->free(block);
    else if (via == VIA_POOL)
        mtpool_free(client->pool, block);
    else
        mtpool_free_async(client->stream, block);
}

#endif
