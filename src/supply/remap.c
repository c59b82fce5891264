#include "supply/remap.h"

#include "base/assert.h"
#include "chunk/in_flight.h"
#include "pool/classes.h"
#include "supply/pages.h"
#include "supply/reclaim.h"
#include "supply/request.h"

bool mtp_can_remap(const mtpool *pool, const struct mtp_block *block)
{
    return pool->is_host_memory && pool->is_virtual && block->chunk->use == MTP_CHUNK_DIRECT &&
           pool->alignment <= MTP_SMALLEST_PAGE && block->address == block->chunk->base &&
           block->size > MTP_MAX_SMALL;
}

/* Remaps the block's chunk. Once the kernel has been asked, `*span` is replaced, even if the kernel
 * refused. */
static mtpool_status replace_chunk(mtpool *pool, struct mtp_span **span, size_t size)
{
    struct mtp_heap *heap = mtp_pool_heap(pool);
    struct mtp_link *spares;
    if (!mtp_heap_prepare_for_chunk(heap, &spares))
        return MTPOOL_OUT_OF_MEMORY;
    struct mtp_remap remap;
    mtpool_status status = mtp_store_prepare_remap(&pool->store, (*span)->chunk, size, &remap);
    if (status != MTPOOL_OK) {
        mtp_heap_drop_spares(heap, &spares);
        return status;
    }
    mtp_block_unpublish(&pool->store.map, *span);
    mtp_heap_remove(heap, *span);
    status = mtp_store_remap(&pool->store, &remap);

    const struct mtp_shape shape = {.size = remap.to->size, .alignment = pool->alignment};
    struct mtp_commit commit;
    mtp_heap_add(heap, spares, remap.to, &shape, NULL, &commit);
    mtp_heap_end_commit(heap, &commit, true);
    *span = commit.span;
    /* Publishing cannot fail, as only a block shorter than a page of the map needs metadata for
     * it. */
    MTP_ASSERT((*span)->size > MTP_PAGE);
    mtp_block_publish(&pool->store.map, &pool->meta, *span, MTP_NO_CLASS);
    store_relaxed(&(*span)->own_state, MTP_TAG_PLAIN);
    return status;
}

static mtpool_status try_remap(mtpool *pool, struct mtp_span **span, size_t size)
{
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(&pool->store, &in_flight);
    mtpool_status status = replace_chunk(pool, span, size);
    mtp_in_flight_end(&in_flight);
    return status;
}

void *mtp_remap(mtpool *pool, const struct mtp_block *block, size_t size)
{
    MTP_ASSERT(mtp_can_remap(pool, block));
    /* Metadata for the new size is set aside before the kernel is asked, so reject a hopeless size
     * first. */
    if (size > mtp_option(pool, MTP_MAX_ALLOC) || size > mtp_store_capacity(&pool->store) ||
        size > mtp_os_address_space_limit())
        return NULL;
    size = mtp_padded_size(pool, size, mtp_option(pool, MTP_PADDING));
    struct mtp_span *span = block->span;
    mtpool_status status = try_remap(pool, &span, size);
    /* Unused memory counts against the pool's limit, and unused ranges against RLIMIT_AS. */
    if (mtp_is_shortage(status) && size <= atomic_load(&pool->store.limit)) {
        mtp_trim(pool, 0, false, mtp_deadline_in(MTP_REQUEST_TIMEOUT));
        status = try_remap(pool, &span, size);
    }
    if (status != MTPOOL_OK)
        return NULL;
    mtp_pages_advise_for_growth(pool, span->chunk, (void *)span->base, block->size);
    return (void *)span->base;
}
