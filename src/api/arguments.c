#include "api/arguments.h"

#include "stream/graph.h"

#include <string.h>

enum {
    LARGEST_STRUCT = 4096 /* a larger struct_size is taken to be uninitialized */
};

mtpool_status mtp_refuse_pool(const mtpool *pool, const char *call)
{
    if (!pool)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the pool is NULL", call);
    return mtp_fail(MTPOOL_UNAVAILABLE,
                    "%s: pool \"%s\" is on a device, and does not survive a fork", call,
                    pool->name);
}

mtpool_status mtp_refuse_stream(const struct mtp_queue *queue, const char *call)
{
    if (!queue)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the stream is NULL", call);
    if (mtp_pool_of(queue)->is_lost_to_fork)
        return mtp_refuse_pool(mtp_pool_of(queue), call);
    return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the stream has been detached", call);
}

mtpool_status mtp_set_last_error(const mtpool *pool, const char *call, mtpool_status status)
{
    return status == MTPOOL_OK
               ? status
               : mtp_fail(status, "%s: pool \"%s\": %s", call, pool->name, mtp_cause());
}

mtpool_status mtp_refuse_lent_block(const mtpool *pool, const void *address, const char *call)
{
    return mtp_fail(MTPOOL_BAD_POINTER,
                    "%s: %p is in a private pool of pool \"%s\": use that private pool, and the "
                    "streams that are attached to it",
                    call, address, pool->name);
}

mtpool_status mtp_find_live_block(mtpool *pool, const void *address, const char *call,
                                  struct mtp_block *block)
{
    if (!mtp_queues_find_block(&pool->queues, (uintptr_t)address, block))
        return mtp_fail(MTPOOL_BAD_POINTER,
                        "%s: %p is not a block of pool \"%s\": it is foreign, or already freed",
                        call, address, pool->name);
    if (load_relaxed(&block->span->is_lent))
        return mtp_refuse_lent_block(pool, address, call);
    if (block->address != (uintptr_t)address)
        return mtp_fail(MTPOOL_BAD_POINTER,
                        "%s: %p is an interior pointer, %zu bytes inside the block at %p of pool "
                        "\"%s\"",
                        call, address, (uintptr_t)address - block->address, (void *)block->address,
                        pool->name);
    if (!mtp_block_is_live(block))
        return mtp_fail(MTPOOL_BAD_POINTER, "%s: the block at %p of pool \"%s\" is already freed",
                        call, address, pool->name);
    return MTPOOL_OK;
}

mtpool_status mtp_read_struct(void *ours, size_t our_size, const void *theirs, const char *type)
{
    size_t their_size;
    memcpy(&their_size, theirs, sizeof their_size);
    if (their_size < sizeof their_size || their_size > LARGEST_STRUCT ||
        their_size % sizeof(size_t))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "struct_size is %zu; set it to sizeof(%s)",
                              their_size, type);
    for (size_t offset = our_size; offset < their_size; offset++)
        if (((const char *)theirs)[offset])
            return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                                  "the %s sets byte %zu, beyond the struct_size of %zu that this "
                                  "version of the library knows",
                                  type, offset, our_size);
    mtp_write_struct(ours, our_size, theirs, their_size);
    return MTPOOL_OK;
}

void mtp_write_struct(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
    size_t shared = min_size(their_size, our_size);
    memcpy(theirs, ours, shared);
    memset((char *)theirs + shared, 0, their_size - shared);
}
