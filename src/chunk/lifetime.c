/* Getting whole chunks from the back end, publishing them, and giving them back. */
#include "base/assert.h"
#include "base/nvtx.h"
#include "base/tuning.h"
#include "chunk/charge.h"
#include "chunk/directory.h"
#include "chunk/hooks.h"
#include "chunk/store.h"

#include <errno.h>
#include <limits.h>

/* ---- Giving back ---- */

static size_t bitmaps_size(const struct mtp_chunk *chunk)
{
    return MTP_CHUNK_BITMAPS * align_up(chunk->size >> chunk->granule_bits, 64) / CHAR_BIT;
}

/* Returns the bytes at the ends of a plain chunk that are lost to alignment. */
static size_t slack_of(const struct mtp_chunk *chunk)
{
    return mtp_chunk_is_virtual(chunk) ? 0 : chunk->size - mtp_range_size(chunk->usable);
}

static void retire_descriptor(struct mtp_store *store, struct mtp_chunk *chunk)
{
    if (mtp_chunk_is_virtual(chunk))
        mtp_meta_free(store->meta, (void *)chunk->warm, bitmaps_size(chunk));
    mtp_table_retire(&store->table, chunk);
}

static mtpool_status give_back(struct mtp_store *store, struct mtp_chunk *chunk)
{
    if (mtp_chunk_is_virtual(chunk)) {
        struct mtp_range all = {chunk->base, chunk->base + chunk->size};
        mtpool_status status = mtp_store_decommit(store, chunk, all);
        return status == MTPOOL_OK
                   ? MTP_STORE_CALL(store, unreserve, (void *)chunk->base, chunk->size)
                   : status;
    }
    MTP_IF_MEMCHECK(mtp_store_has_host_memcheck(store),
                    mtp_memcheck_leave_range(chunk->base, chunk->size));
    mtp_hooks_announce(store, chunk->base, chunk->size, false);
    mtpool_status status = MTP_STORE_CALL(store, free, (void *)chunk->base, chunk->size);
    if (status == MTPOOL_OK)
        mtp_store_count_returned(store, chunk->size);
    else
        mtp_hooks_announce(store, chunk->base, chunk->size, true);
    return status;
}

static size_t held_bytes(const struct mtp_chunk *chunk)
{
    return mtp_chunk_is_virtual(chunk) ? load_relaxed(&chunk->committed_bytes) : chunk->size;
}

/* Gives a chunk back, or puts it on the `refused` list if the back end fails. Its state is unknown
 * after a failed free, so it never serves blocks again. */
static mtpool_status give_back_or_defer(struct mtp_store *store, struct mtp_chunk *chunk)
{
    mtpool_status status = give_back(store, chunk);
    if (status == MTPOOL_OK) {
        retire_descriptor(store, chunk);
        return MTPOOL_OK;
    }
    add_relaxed(&store->unusable, held_bytes(chunk));
    mtp_mpsc_stack_push(&store->refused, &chunk->link);
    return status;
}

static void publish(struct mtp_store *store, struct mtp_chunk *chunk)
{
    add_relaxed(&store->chunks, 1);
    add_relaxed(&store->direct_chunks, chunk->use == MTP_CHUNK_DIRECT);
    add_relaxed(&store->unusable, slack_of(chunk));
    MTP_IF_NVTX(store->uses_nvtx, mtp_nvtx_add_chunk(chunk->base, chunk->size));
    mtp_table_publish(chunk);
}

static void withdraw(struct mtp_store *store, struct mtp_chunk *chunk)
{
    mtp_gate_enter(&store->chunk_gate);
    mtp_hooks_unregister(store, chunk);
    mtp_table_withdraw(chunk);
    mtp_directory_remove(chunk);
    mtp_gate_leave(&store->chunk_gate);
    MTP_IF_NVTX(store->uses_nvtx, mtp_nvtx_remove_chunk(chunk->base));
    mtp_map_uncover(&store->map, store->meta, chunk->base, chunk->base + chunk->size);
    sub_relaxed(&store->chunks, 1);
    sub_relaxed(&store->direct_chunks, chunk->use == MTP_CHUNK_DIRECT);
    sub_relaxed(&store->unusable, slack_of(chunk));
}

mtpool_status mtp_store_release(struct mtp_store *store, struct mtp_chunk *chunk)
{
    withdraw(store, chunk);
    return give_back_or_defer(store, chunk);
}

mtpool_status mtp_store_retry_refused(struct mtp_store *store)
{
    struct mtp_first_failure failure = {0};
    struct mtp_link *refused = mtp_mpsc_stack_take_all(&store->refused);
    for (struct mtp_link *link; (link = mtp_list_pop(&refused));) {
        struct mtp_chunk *chunk = container_of(link, struct mtp_chunk, link);
        sub_relaxed(&store->unusable, held_bytes(chunk));
        mtp_keep_first_failure(&failure, give_back_or_defer(store, chunk));
    }
    return mtp_recall_failure(&failure);
}

mtpool_status mtp_store_release_all(struct mtp_store *store)
{
    struct mtp_table_cursor cursor = mtp_table_begin(&store->table);
    for (struct mtp_chunk *chunk; (chunk = mtp_table_next(&cursor));)
        mtp_store_release(store, chunk);
    return mtp_store_retry_refused(store);
}

void mtp_store_recount(struct mtp_store *store)
{
    size_t refused = 0;
    struct mtp_link *links = mtp_mpsc_stack_take_all(&store->refused);
    for (struct mtp_link *link; (link = mtp_list_pop(&links));) {
        refused += held_bytes(container_of(link, struct mtp_chunk, link));
        mtp_mpsc_stack_push(&store->refused, link);
    }
    store_relaxed(&store->reserved, refused);
    store_relaxed(&store->unusable, refused);
    store_relaxed(&store->chunks, 0);
    store_relaxed(&store->direct_chunks, 0);
    struct mtp_table_cursor cursor = mtp_table_begin(&store->table);
    for (struct mtp_chunk *chunk; (chunk = mtp_table_next(&cursor));) {
        if (!chunk->heap) {
            mtp_table_withdraw(chunk);
            mtp_directory_remove(chunk);
            continue;
        }
        const struct mtp_range all = {chunk->base, chunk->base + chunk->size};
        store_relaxed(&chunk->committed_bytes, mtp_chunk_bytes_in(chunk, MTP_COMMITTED, all));
        add_relaxed(&store->reserved, held_bytes(chunk));
        publish(store, chunk);
    }
    sub_relaxed(&store->reserved, load_relaxed(&store->purged));
    store_relaxed(&store->charged, load_relaxed(&store->reserved));
}

/* ---- Taking ---- */

static mtpool_status set_base(struct mtp_store *store, struct mtp_chunk *chunk, void *base,
                              size_t promised_alignment)
{
    chunk->base = (uintptr_t)base;
    if (!base || chunk->base % promised_alignment || chunk->size > UINTPTR_MAX - chunk->base)
        return mtp_note_cause(MTPOOL_DRIVER_ERROR,
                              "the back end gave %p for %zu bytes, having promised %zu-byte "
                              "alignment",
                              base, chunk->size, promised_alignment);
    chunk->usable = (struct mtp_range){align_up(chunk->base, store->alignment),
                                       align_down(chunk->base + chunk->size, store->alignment)};
    return MTPOOL_OK;
}

/* If the back end returns addresses of a refused chunk, then the free that seemed to fail did
 * release that chunk, and must not be retried. */
static void forget_refused_overlapping(struct mtp_store *store, const struct mtp_chunk *fresh)
{
    struct mtp_link *refused = mtp_mpsc_stack_take_all(&store->refused);
    for (struct mtp_link *link; (link = mtp_list_pop(&refused));) {
        struct mtp_chunk *chunk = container_of(link, struct mtp_chunk, link);
        if (chunk->base < fresh->base + fresh->size && fresh->base < chunk->base + chunk->size) {
            sub_relaxed(&store->unusable, held_bytes(chunk));
            mtp_hooks_announce(store, chunk->base, held_bytes(chunk), false);
            mtp_store_count_returned(store, held_bytes(chunk));
            retire_descriptor(store, chunk);
        } else {
            mtp_mpsc_stack_push(&store->refused, link);
        }
    }
}

/* Publishes a chunk that has just come from the back end, after adding it to the directory and
 * registering it with the program's hooks. A plain chunk is also covered in the address map, which
 * for a virtual chunk happens at each commit. `status` is the result of set_base().
 *
 * If any of that has failed, the earlier steps are undone and the chunk is given back. Giving it
 * back tells the backing callback, refunds the bytes and retires the descriptor. If the back end
 * refuses the chunk, it goes on the `refused` list and stays charged. The result is the first
 * failure. */
static mtpool_status publish_or_give_back(struct mtp_store *store, struct mtp_chunk *chunk,
                                          mtpool_status status)
{
    /* Addresses that set_base() has rejected may belong to another chunk, so the map's entries for
     * them must be left alone. */
    const bool uses_map = status == MTPOOL_OK && !mtp_chunk_is_virtual(chunk);
    const uintptr_t end = chunk->base + chunk->size;
    if (uses_map && !mtp_map_cover(&store->map, store->meta, chunk->base, end, NULL))
        status = MTPOOL_OUT_OF_MEMORY;
    forget_refused_overlapping(store, chunk);
    if (!mtp_chunk_is_virtual(chunk))
        mtp_hooks_announce(store, chunk->base, chunk->size, true);
    mtp_gate_enter(&store->chunk_gate);
    if (status == MTPOOL_OK && !mtp_directory_add(chunk))
        status = mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for metadata");
    if (status == MTPOOL_OK && (status = mtp_hooks_register(store, chunk)) != MTPOOL_OK)
        mtp_directory_remove(chunk);
    if (status == MTPOOL_OK)
        publish(store, chunk);
    mtp_gate_leave(&store->chunk_gate);
    if (status == MTPOOL_OK)
        return status;
    struct mtp_first_failure failure = {0};
    mtp_keep_first_failure(&failure, status);
    if (uses_map)
        mtp_map_uncover(&store->map, store->meta, chunk->base, end);
    give_back_or_defer(store, chunk);
    return mtp_recall_failure(&failure);
}

static struct mtp_chunk *new_chunk(struct mtp_store *store, size_t size, enum mtp_chunk_use use)
{
    struct mtp_chunk *chunk = mtp_table_new_chunk(&store->table);
    if (chunk) {
        chunk->size = size;
        chunk->use = use;
    }
    return chunk;
}

mtpool_status mtp_store_alloc(struct mtp_store *store, size_t size, enum mtp_chunk_use use,
                              struct mtp_chunk **result)
{
    if (store->is_private && !store->table.is_of_graph_pool)
        size = align_up(size, MTP_PRIVATE_PAGE);
    /* The chunk for the option `reserve` is not rounded up, because it must fit under a limit of
     * the same size. */
    else if (use != MTP_CHUNK_KEPT)
        size = mtp_store_rounded(store, size);
    if (!mtp_store_charge(store, size))
        return MTPOOL_LIMIT_EXCEEDED;
    void *base = NULL;
    struct mtp_chunk *chunk = new_chunk(store, size, use);
    mtpool_status status = chunk ? MTP_STORE_CALL(store, alloc, size, &base) : MTPOOL_OUT_OF_MEMORY;
    if (status != MTPOOL_OK) {
        if (chunk)
            retire_descriptor(store, chunk);
        mtp_store_refund(store, size);
        return status;
    }
    mtp_store_count_taken(store, size);
    MTP_IF_MEMCHECK(mtp_store_has_host_memcheck(store),
                    mtp_memcheck_take_range((uintptr_t)base, size));
    *result = chunk;
    return publish_or_give_back(store, chunk,
                                set_base(store, chunk, base, store->backend.alignment));
}

mtpool_status mtp_store_reserve(struct mtp_store *store, size_t size, enum mtp_chunk_use use,
                                struct mtp_chunk **result)
{
    struct mtp_chunk *chunk = new_chunk(store, size, use);
    if (!chunk)
        return MTPOOL_OUT_OF_MEMORY;
    chunk->granule_bits = lowest_bit(store->backend.granularity);
    /* The back end is asked first, because the bitmaps for an impossibly large range would
     * themselves be large. */
    void *base = NULL;
    mtpool_status status = MTP_STORE_CALL(store, reserve, size, &base);
    if (status == MTPOOL_OK && !(chunk->warm = mtp_meta_alloc(store->meta, bitmaps_size(chunk)))) {
        MTP_BACKEND_CALL(store, unreserve, base, size);
        status = MTPOOL_OUT_OF_MEMORY;
    }
    if (status != MTPOOL_OK) {
        retire_descriptor(store, chunk);
        return status;
    }
    chunk->committed = chunk->warm + bitmaps_size(chunk) / MTP_CHUNK_BITMAPS / sizeof *chunk->warm;
    chunk->huge = chunk->committed + (chunk->committed - chunk->warm);
    chunk->joined = chunk->huge + (chunk->committed - chunk->warm);
    chunk->asleep = chunk->joined + (chunk->committed - chunk->warm);
    *result = chunk;
    return publish_or_give_back(store, chunk,
                                set_base(store, chunk, base, store->backend.granularity));
}

void mtp_store_align_start(struct mtp_store *store, struct mtp_chunk *chunk, size_t alignment)
{
    size_t slack = slack_of(chunk);
    chunk->usable.start = align_up(chunk->usable.start, alignment);
    add_relaxed(&store->unusable, slack_of(chunk) - slack);
}

/* ---- Resizing a mapping of the host ---- */

mtpool_status mtp_store_prepare_remap(struct mtp_store *store, struct mtp_chunk *chunk, size_t size,
                                      struct mtp_remap *remap)
{
    MTP_ASSERT(chunk->use == MTP_CHUNK_DIRECT && !mtp_chunk_is_virtual(chunk) && !store->hooks.add);
    size_t growth = subtract_or_zero(size, chunk->size);
    if (growth && !mtp_store_charge(store, growth))
        return MTPOOL_LIMIT_EXCEEDED;
    *remap = (struct mtp_remap){.from = chunk, .to = new_chunk(store, size, chunk->use)};
    if (remap->to &&
        mtp_map_take_spares(&store->map, store->meta, max_size(size, chunk->size), &remap->leaves))
        return MTPOOL_OK;
    if (remap->to)
        retire_descriptor(store, remap->to);
    mtp_store_refund(store, growth);
    return MTPOOL_OUT_OF_MEMORY;
}

/* Another thread may map the old addresses as soon as the pages have moved away, so the chunk is
 * withdrawn first. */
mtpool_status mtp_store_remap(struct mtp_store *store, struct mtp_remap *remap)
{
    struct mtp_chunk *from = remap->from;
    struct mtp_chunk *to = remap->to;
    withdraw(store, from);
    mtp_hooks_announce(store, from->base, from->size, false);
    void *base = mtp_os_remap((void *)from->base, from->size, to->size);
    mtpool_status status = base              ? MTPOOL_OK
                           : errno == ENOMEM ? MTPOOL_OUT_OF_MEMORY
                                             : MTPOOL_DRIVER_ERROR;
    if (!base) {
        mtp_store_refund(store, subtract_or_zero(to->size, from->size));
        to->size = from->size;
    } else if (to->size > from->size) {
        mtp_store_count_taken(store, to->size - from->size);
    } else {
        mtp_store_count_returned(store, from->size - to->size);
    }
    set_base(store, to, base ? base : (void *)from->base, store->backend.alignment);
    retire_descriptor(store, from);
    mtp_map_cover(&store->map, store->meta, to->base, to->base + to->size, &remap->leaves);
    mtp_map_return_spares(&store->map, &remap->leaves);
    mtp_hooks_announce(store, to->base, to->size, true);
    mtp_directory_add(to); /* a failure only hides the chunk from mtpool_owner() */
    publish(store, to);
    return status;
}
