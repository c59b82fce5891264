#include "registered.h"

#include <mtpool/backend.h>

#include <errno.h>

/* An empty range clears the index. Returns 0 or a negative errno. */
static int set_in_every_ring(struct registry *registry, uintptr_t index, struct iovec range)
{
    int failure = 0;
    for (unsigned i = 0; i < registry->ring_count; i++) {
        int result = io_uring_register_buffers_update_tag(&registry->rings[i], (unsigned)index,
                                                          &range, NULL, 1);
        if (result < 0)
            failure = result;
    }
    return failure;
}

static void remove_chunk(void *context, void *base, size_t size, void *cookie)
{
    (void)base;
    (void)size;
    struct registry *registry = context;
    set_in_every_ring(registry, (uintptr_t)cookie, (struct iovec){0});
    registry->taken[(uintptr_t)cookie] = false;
}

/* Several threads may be adding chunks at once. */
static mtpool_status add_chunk(void *context, void *base, size_t size, void **cookie)
{
    struct registry *registry = context;
    uintptr_t index = 0;
    while (atomic_exchange(&registry->taken[index], true))
        if (++index == MAX_REGISTERED_CHUNKS)
            return MTPOOL_OUT_OF_MEMORY;

    *cookie = (void *)index;
    int failure = set_in_every_ring(registry, index, (struct iovec){base, size});
    if (!failure)
        return MTPOOL_OK;
    remove_chunk(context, base, size, *cookie);
    /* The pages count against RLIMIT_MEMLOCK, once for each ring. */
    return failure == -ENOMEM ? MTPOOL_OUT_OF_MEMORY : MTPOOL_DRIVER_ERROR;
}

mtpool *registered_pool_create(struct registry *registry)
{
    static const mtpool_chunk_hooks hooks = {sizeof hooks, add_chunk, remove_chunk};
    mtpool *pool = mtpool_create("host", "name=io_uring,virtual=off,min_chunk=256K");
    if (pool && mtpool_set_chunk_hooks(pool, &hooks, registry) != MTPOOL_OK) {
        mtpool_destroy(pool);
        return NULL;
    }
    return pool;
}

int registered_index(mtpool *pool, const void *address)
{
    mtpool_block_info info;
    if (mtpool_query(pool, address, &info, sizeof info) != MTPOOL_OK)
        return -1;
    return (int)(uintptr_t)info.chunk_cookie;
}
