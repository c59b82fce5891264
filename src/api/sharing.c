/* Sharing virtual memory with other processes. Imported memory does not become part of the
 * importing pool, which only provides its back end. */
#include "api/arguments.h"
#include "stream/epoch.h"
#include "stream/graph.h"

#include <unistd.h>

static mtpool_status check_sharing(const mtpool *pool)
{
    return pool->is_virtual && pool->store.backend.export_piece
               ? MTPOOL_OK
               : mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                                "it needs virtual=on, and a device that can export memory");
}

/* ---- Exporting ---- */

/* Exports `count` pieces from `address` on. A failure closes the file descriptors made so far. */
static mtpool_status export_pieces(struct mtp_store *store, const struct mtp_chunk *chunk,
                                   uintptr_t address, mtpool_piece *pieces, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct mtp_range piece = mtp_chunk_piece_at(chunk, address);
        pieces[i].size = mtp_range_size(piece);
        mtpool_status status =
            MTP_STORE_CALL(store, export_piece, (void *)piece.start, &pieces[i].descriptor);
        if (status != MTPOOL_OK) {
            while (i)
                close(pieces[--i].descriptor);
            return status;
        }
        address = piece.end;
    }
    return MTPOOL_OK;
}

/* Marks the block's span as exported, so that mtpool_sleep() keeps its pieces. A sleep looks for
 * marks while the chunk gate is closed, and no mark can be added once the pool is asleep. */
static mtpool_status mark_exported(struct mtp_store *store, const struct mtp_block *block)
{
    mtp_gate_enter(&store->chunk_gate);
    if (!mtp_store_is_asleep(store))
        store_relaxed(&block->span->exported_in, block->generation + 1);
    mtp_gate_leave(&store->chunk_gate);
    return mtp_block_is_exported(block) ? MTPOOL_OK : mtp_refuse_while_asleep();
}

static mtpool_status export(mtpool *pool, uintptr_t address, size_t size, mtpool_piece *pieces,
                            size_t *count, size_t *offset)
{
    if (!count || !offset)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "count or offset is NULL");
    struct mtp_block block;
    if (!mtp_queues_find_block(&pool->queues, address, &block) || !mtp_block_is_live(&block) ||
        !size || size > block.address + block.size - address)
        return mtp_note_cause(MTPOOL_BAD_POINTER, "%zu bytes at %p are not within a live block",
                              size, (void *)address);
    if (!mtp_chunk_is_virtual(block.chunk))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "a reserve that is no whole number of pages "
                                                       "is not virtual memory");
    /* A sleep sees only the parent's block that contains a graph pool's block, so mark that. */
    if (mtp_graph_of_block(&block))
        mtp_block_find(&pool->store.map, address, &block);
    mtpool_status status = mark_exported(&pool->store, &block);
    if (status != MTPOOL_OK)
        return status;
    size_t room = *count;
    *offset = address - mtp_chunk_piece_at(block.chunk, address).start;
    *count = 0;
    for (uintptr_t at = address; at < address + size; ++*count)
        at = mtp_chunk_piece_at(block.chunk, at).end;
    if (pieces && room < *count)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "there are %zu pieces, and room for %zu",
                              *count, room);
    return pieces ? export_pieces(&pool->store, block.chunk, address, pieces, *count) : MTPOOL_OK;
}

mtpool_status mtpool_export(mtpool *pool, const void *address, size_t size, mtpool_piece *pieces,
                            size_t *count, size_t *offset)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    if ((status = check_sharing(pool)) == MTPOOL_OK)
        status = export(pool, (uintptr_t)address, size, pieces, count, offset);
    return mtp_set_last_error(pool, __func__, status);
}

/* ---- Importing ---- */

static size_t total_size(const mtpool_piece *pieces, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].size;
    return size;
}

static mtpool_status check_pieces(const mtpool *pool, const mtpool_piece *pieces, size_t count)
{
    if (!pieces || !count)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "there are no pieces");
    if (pool->store.is_private)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "a private pool cannot import");
    mtpool_status status = check_sharing(pool);
    for (size_t i = 0; i < count && status == MTPOOL_OK; i++)
        if (!pieces[i].size || pieces[i].size > MTP_LARGEST_UNIT ||
            pieces[i].size % pool->store.backend.granularity)
            return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "piece %zu cannot have %zu bytes", i,
                                  pieces[i].size);
    return status;
}

/* Unmaps the first `count` pieces of an import, and then unreserves all `size` bytes. */
static mtpool_status unmap(struct mtp_store *store, char *base, size_t size,
                           const mtpool_piece *mapped, size_t count)
{
    mtpool_status status = MTPOOL_OK;
    for (size_t i = 0, offset = 0; i < count && status == MTPOOL_OK; offset += mapped[i++].size)
        status = MTP_STORE_CALL(store, decommit, base + offset, mapped[i].size);
    return status == MTPOOL_OK ? MTP_STORE_CALL(store, unreserve, base, size) : status;
}

static mtpool_status import(struct mtp_store *store, const mtpool_piece *pieces, size_t count,
                            void **base)
{
    size_t size = total_size(pieces, count);
    struct mtp_first_failure failure = {0};
    mtp_keep_first_failure(&failure, MTP_STORE_CALL(store, reserve, size, base));
    for (size_t i = 0, offset = 0; i < count && !failure.status; offset += pieces[i++].size) {
        mtp_keep_first_failure(&failure, MTP_STORE_CALL(store, import_piece, (char *)*base + offset,
                                                        pieces[i].size, pieces[i].descriptor));
        if (failure.status)
            unmap(store, *base, size, pieces, i);
    }
    return mtp_recall_failure(&failure);
}

void *mtpool_import(mtpool *pool, const mtpool_piece *pieces, size_t count)
{
    if (mtp_check_pool(pool, __func__) != MTPOOL_OK)
        return NULL;
    void *base = NULL;
    mtpool_status status = check_pieces(pool, pieces, count);
    if (status == MTPOOL_OK)
        status = import(&pool->store, pieces, count, &base);
    return mtp_set_last_error(pool, __func__, status) == MTPOOL_OK ? base : NULL;
}

mtpool_status mtpool_end_import(mtpool *pool, void *base, const mtpool_piece *pieces, size_t count)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    if ((status = check_pieces(pool, pieces, count)) == MTPOOL_OK && pool->has_device)
        status = mtp_queues_wait_for_device(&pool->queues, MTP_NEVER);
    if (status == MTPOOL_OK)
        status = unmap(&pool->store, base, total_size(pieces, count), pieces, count);
    return mtp_set_last_error(pool, __func__, status);
}
