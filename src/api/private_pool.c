/* Private pools. A private pool is an ordinary pool whose back end forwards to a parent pool. It
 * always uses the parent's streams and fences, and it also uses the parent's memory unless the
 * caller supplies a source. */
#include "api/alloc.h"
#include "api/arguments.h"
#include "api/create.h"
#include "base/tuning.h"
#include "chunk/charge.h"
#include "stream/capturing.h"
#include "stream/epoch.h"
#include "supply/request.h"

/* The context of a private pool's back end. */
struct lender {
    mtpool *parent;
    mtpool_source source;
    void *context;     /* passed to the functions of `source` */
    size_t piece_size; /* for virtual memory; 0 if it is not divided into pieces */
};

static struct mtp_store *parent_store(void *context)
{
    return &((struct lender *)context)->parent->store;
}

#define FORWARD(lender, function, ...)                                                             \
    parent_store(lender)->backend.function(parent_store(lender)->context, ##__VA_ARGS__)

/* ---- The parent as a source ---- */

/* A program may pass a block of the private pool to the parent by mistake, and the parent would
 * take it for the chunk around it. So the chunk is marked, and the parent refuses it. The flag in
 * the state sends a free to the slow path, where the mark is checked. */
static void mark_as_lent(mtpool *parent, void *base, bool is_lent)
{
    struct mtp_block block;
    if (!mtp_block_find(&parent->store.map, (uintptr_t)base, &block))
        return;
    store_relaxed(&block.span->is_lent, is_lent);
    atomic_fetch_or(block.state, MTP_STATE_HAS_USES);
}

/* Allocates a chunk as a block of the parent. A block that lies inside a larger chunk would keep
 * all of that chunk in use, so the first choice is a chunk of its own. The requests are
 * speculative, because the private pool may retry with a smaller size, and reports any final
 * failure itself. */
static mtpool_status borrow(void *parent, size_t size, void **base)
{
    static const mtpool_request choices[] = {
        {.flags = MTP_OWN_CHUNK | MTP_SPECULATIVE},
        {.flags = MTP_SPECULATIVE, .alignment = MTP_PRIVATE_PAGE}};
    for (size_t i = 0; i < countof(choices); i++) {
        if ((*base = mtp_alloc_with_options(parent, size, &choices[i]))) {
            mark_as_lent(parent, *base, true);
            return MTPOOL_OK;
        }
    }
    return mtp_note_cause(mtpool_last_status(), "%s", mtpool_last_error());
}

/* The block is idle, because the private pool waits for the device before it frees a chunk. */
static mtpool_status give_back(void *parent, void *base, size_t size)
{
    (void)size;
    mark_as_lent(parent, base, false);
    return mtpool_free_idle(parent, base);
}

/* ---- Virtual memory, whose pages are charged to the parent ---- */

static mtpool_status reserve(void *context, size_t size, void **base)
{
    return FORWARD(context, reserve, size, base);
}

static mtpool_status unreserve(void *context, void *base, size_t size)
{
    return FORWARD(context, unreserve, base, size);
}

/* Under a limit the pool uses smaller pieces than the parent's back end would make, so it commits
 * them one at a time. A failure undoes the pieces that were already committed. */
static mtpool_status commit_pieces(struct lender *lender, char *start, size_t size)
{
    size_t piece = lender->piece_size;
    if (piece == parent_store(lender)->backend.piece_size)
        return FORWARD(lender, commit, start, size);
    for (size_t done = 0; done < size; done += piece) {
        struct mtp_first_failure failure = {0};
        mtp_keep_first_failure(&failure,
                               FORWARD(lender, commit, start + done, min_size(piece, size - done)));
        for (size_t undone = 0; failure.status && undone < done; undone += piece)
            FORWARD(lender, decommit, start + undone, piece);
        if (failure.status)
            return mtp_recall_failure(&failure);
    }
    return MTPOOL_OK;
}

static mtpool_status commit(void *context, void *address, size_t size)
{
    struct mtp_store *store = parent_store(context);
    if (!mtp_store_charge(store, size))
        return mtp_note_cause(MTPOOL_LIMIT_EXCEEDED, "its parent is at its limit of %zu bytes",
                              atomic_load(&store->limit));
    mtpool_status status = commit_pieces(context, address, size);
    if (status == MTPOOL_OK) {
        mtp_store_count_taken(store, size);
        add_relaxed(&store->lent, size);
    } else {
        mtp_store_refund(store, size);
    }
    return status;
}

static mtpool_status decommit(void *context, void *address, size_t size)
{
    mtpool_status status = FORWARD(context, decommit, address, size);
    if (status == MTPOOL_OK) {
        sub_relaxed(&parent_store(context)->lent, size);
        mtp_store_count_returned(parent_store(context), size);
    }
    return status;
}

static mtpool_status export_piece(void *context, void *address, int *descriptor)
{
    return FORWARD(context, export_piece, address, descriptor);
}

static mtpool_status copy(void *context, void *to, const void *from, size_t size, void **fence)
{
    return FORWARD(context, copy, to, from, size, fence);
}

static void add_virtual_memory(mtpool_backend *backend, struct lender *lender)
{
    const struct mtp_store *parent = parent_store(lender);
    backend->granularity = parent->backend.granularity;
    backend->piece_size = lender->piece_size = mtp_store_piece_size(parent);
    backend->reserve = reserve;
    backend->commit = commit;
    backend->decommit = decommit;
    backend->unreserve = unreserve;
    backend->export_piece = parent->backend.export_piece ? export_piece : NULL;
    backend->copy = parent->backend.copy ? copy : NULL;
}

/* ---- The rest of the back end ---- */

static mtpool_status alloc_chunk(void *context, size_t size, void **base)
{
    const struct lender *lender = context;
    return lender->source.alloc(lender->context, size, base);
}

static mtpool_status free_chunk(void *context, void *base, size_t size)
{
    const struct lender *lender = context;
    return lender->source.free(lender->context, base, size);
}

static mtpool_status memory_info(void *context, size_t *available, size_t *total)
{
    return FORWARD(context, memory_info, available, total);
}

static mtpool_status synchronize(void *context)
{
    return FORWARD(context, synchronize);
}

/* Refuses to record a fence during a capture. A capture may free a block from an earlier capture,
 * whose stream is now idle. A fence on that stream would pass at once, and another branch of the
 * graph could then get the block while this branch still uses it. */
static mtpool_status fence_record(void *context, void *native_stream, void **fence)
{
    struct mtp_gate *gate = mtp_store_capture_gate(parent_store(context));
    if (!mtp_gate_try_enter(gate))
        return mtp_note_cause(MTPOOL_NOT_READY, "a graph capture is open");
    mtpool_status status = FORWARD(context, fence_record, native_stream, fence);
    mtp_gate_leave(gate);
    return status;
}

static mtpool_status fence_query(void *context, void *fence)
{
    return FORWARD(context, fence_query, fence);
}

static void fence_destroy(void *context, void *fence)
{
    FORWARD(context, fence_destroy, fence);
}

static mtpool_status stream_check(void *context, void *native_stream)
{
    return FORWARD(context, stream_check, native_stream);
}

static int stream_is_per_thread(void *context, void *native_stream)
{
    return FORWARD(context, stream_is_per_thread, native_stream);
}

/* When asked about NULL, also checks the parent's streams, which this pool may not have
 * attached. */
static int stream_is_capturing(void *context, void *native_stream)
{
    return native_stream ? FORWARD(context, stream_is_capturing, native_stream)
                         : mtp_queues_any_capturing(&((struct lender *)context)->parent->queues);
}

static mtpool_status fence_record_device(void *context, void **fence)
{
    return FORWARD(context, fence_record_device, fence);
}

static void close_lender(void *context)
{
    atomic_fetch_sub(&parent_store(context)->borrowers, 1);
    mtp_meta_free(&mtp_process_meta, context, sizeof(struct lender));
}

#define IF_PARENT_HAS(function) .function = parent->store.backend.function ? (function) : NULL

static struct mtp_place place_within(mtpool *parent, struct lender *lender)
{
    return (struct mtp_place){
        .backend = {.name = parent->place,
                    .flags = parent->store.backend.flags,
                    .alignment = lender->source.alloc == borrow ? parent->alignment
                                                                : parent->store.backend.alignment,
                    .alloc = alloc_chunk,
                    .free = free_chunk,
                    IF_PARENT_HAS(memory_info),
                    IF_PARENT_HAS(synchronize),
                    IF_PARENT_HAS(fence_record),
                    IF_PARENT_HAS(fence_query),
                    IF_PARENT_HAS(fence_destroy),
                    IF_PARENT_HAS(stream_check),
                    IF_PARENT_HAS(stream_is_per_thread),
                    IF_PARENT_HAS(stream_is_capturing),
                    IF_PARENT_HAS(fence_record_device)},
        .context = lender,
        .close = close_lender,
        .devices = parent->store.devices,
        .is_private = true,
    };
}

/* ---- Creating ---- */

static mtpool_status read_source(const mtpool_source *given, mtpool_source *source)
{
    mtpool_status status = mtp_read_struct(source, sizeof *source, given, "mtpool_source");
    if (status == MTPOOL_OK && (!source->alloc || !source->free))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the source lacks %s",
                              source->alloc ? "free" : "alloc");
    return status;
}

static mtpool_status create(struct lender wanted, const char *text, mtpool **pool)
{
    struct mtp_options options = mtp_default_options;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): mtp_check_pool() has refused NULL */
    options.values[MTP_ALIGNMENT] = wanted.parent->alignment;
    options.values[MTP_PADDING] = mtp_option(wanted.parent, MTP_PADDING);
    options.values[MTP_CROSS_STREAM_REUSE] = mtp_option(wanted.parent, MTP_CROSS_STREAM_REUSE);
    mtpool_status status = mtp_options_parse(text, MTP_AT_CREATION, &options);
    if (status != MTPOOL_OK)
        return status;
    struct lender *lender = mtp_meta_alloc(&mtp_process_meta, sizeof *lender);
    if (!lender)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for metadata");
    *lender = wanted;
    atomic_fetch_add(&wanted.parent->store.borrowers, 1);
    struct mtp_place place = place_within(wanted.parent, lender);
    /* A reserve is memory that the parent already holds, so a private pool can use it only by
     * borrowing blocks, and not through addresses of its own. */
    if (options.values[MTP_VIRTUAL] == MTP_ON && wanted.source.alloc == borrow &&
        wanted.parent->is_virtual && !wanted.parent->is_host_memory &&
        !mtp_option(wanted.parent, MTP_RESERVE))
        add_virtual_memory(&place.backend, lender);
    status = mtp_pool_create_on(&place, &options, pool);
    if (status == MTPOOL_OK && wanted.source.alloc == borrow)
        (*pool)->lender = wanted.parent;
    return status;
}

mtpool *mtpool_create_private(mtpool *parent, const mtpool_source *source, void *context,
                              const char *options)
{
    if (mtp_check_pool(parent, __func__) != MTPOOL_OK)
        return NULL;
    struct lender lender = {
        parent, {.alloc = borrow, .free = give_back}, source ? context : parent, 0};
    mtpool *pool = NULL;
    mtpool_status status = source ? read_source(source, &lender.source) : MTPOOL_OK;
    mtp_set_last_error(parent, __func__,
                       status == MTPOOL_OK ? create(lender, options, &pool) : status);
    return pool;
}
