/* A workspace is a ring of scratch buffers that stay allocated between uses.
 *
 * A retained buffer is handed out only to the stream that allocated it, where stream order makes
 * reuse safe. To serve another stream, a slot frees its buffer and allocates a new one, which
 * leaves all fencing to the pool. When the ring cannot serve a request, the caller gets an ordinary
 * block, which a "loan" slot tracks until it is released.
 *
 * A thread owns a slot from the compare-and-swap that makes the slot BUSY until its next store to
 * `state`. Other threads skip a busy slot, so no thread waits. */
#include "api/alloc.h"
#include "api/process.h"
#include "base/assert.h"
#include "base/atomic.h"
#include "base/error.h"
#include "base/meta.h"
#include "pool/attachment.h"

#include <mtpool/resource.h>

enum {
    MAX_COPIES = 1024
};

/* A slot's state is one of these values or, while a caller holds the buffer, the buffer's
 * address. */
#define IDLE ((uintptr_t)0)
#define BUSY UINTPTR_MAX

/* A slot's user is one of these values, or the serial number of a stream. */
#define NO_STREAM ((uint64_t)0)
#define NOBODY UINT64_MAX

struct slot {
    MTP_OWN_LINE _Atomic uintptr_t state;
    _Atomic uint64_t user; /* the owner writes it; others read it as a hint */
    mtpool_stream *stream; /* only the owner accesses this and the next two */
    void *buffer;
    size_t capacity;
    bool is_loan; /* a loan frees its block at the release */
    struct slot *_Atomic next;
};

struct mtpool_workspace {
    struct mtp_attachment attachment;
    mtpool *pool;
    unsigned copies;
    atomic_uint turn;
    /* `next` links the ring's slots in order, and then the loans. The list only grows. */
    struct slot ring[];
};

static size_t size_with(unsigned copies)
{
    return sizeof(mtpool_workspace) + copies * sizeof(struct slot);
}

static void *new_record(size_t size)
{
    void *record = mtp_meta_alloc(&mtp_process_meta, size);
    if (!record)
        mtp_fail(MTPOOL_OUT_OF_MEMORY, "no memory for a workspace's records: %s", mtp_cause());
    return record;
}

static struct slot *_Atomic *loans_of(mtpool_workspace *workspace)
{
    return &workspace->ring[workspace->copies - 1].next;
}

/* The compare-and-swap pairs with the releasing store in leave(). */
static bool try_take(struct slot *slot, uintptr_t state)
{
    return load_relaxed(&slot->state) == state && compare_swap(&slot->state, &state, BUSY);
}

static void leave(struct slot *slot, uintptr_t state)
{
    MTP_ASSERT(load_relaxed(&slot->state) == BUSY);
    store_release(&slot->state, state);
}

static uint64_t user_of(const struct slot *slot)
{
    return load_relaxed(&slot->user);
}

static bool is_under_capture(const struct slot *slot)
{
    return slot->stream && mtp_stream_serial(slot->stream) == user_of(slot) &&
           mtp_stream_is_capturing(slot->stream);
}

static mtpool_status empty(mtpool *pool, struct slot *slot)
{
    void *buffer = slot->buffer;
    slot->buffer = NULL;
    slot->stream = NULL;
    store_relaxed(&slot->user, NOBODY);
    return mtpool_free(pool, buffer);
}

static void keep(struct slot *slot, void *buffer, mtpool_stream *stream, uint64_t user, size_t size)
{
    slot->buffer = buffer;
    slot->stream = stream;
    slot->capacity = size;
    store_relaxed(&slot->user, user);
}

static bool fill(mtpool *pool, struct slot *slot, mtpool_stream *stream, uint64_t user, size_t size)
{
    void *buffer = mtp_try_alloc(pool, stream, size);
    if (buffer)
        keep(slot, buffer, stream, user, size);
    return buffer != NULL;
}

/* Replaces a slot's buffer. The old buffer is freed first, so that a full pool can reuse its
 * memory. If the new buffer is refused, a slot that already served this stream allocates its old
 * size again. */
static bool refill(mtpool *pool, struct slot *slot, mtpool_stream *stream, uint64_t user,
                   size_t size)
{
    bool was_warm = user_of(slot) == user;
    empty(pool, slot);
    if (fill(pool, slot, stream, user, size))
        return true;
    if (was_warm)
        fill(pool, slot, stream, user, slot->capacity);
    return false;
}

/* Takes an idle slot, preferring one that is empty or already serves `user`. Returns NULL if there
 * is none. */
static struct slot *take_from_ring(mtpool_workspace *workspace, uint64_t user)
{
    unsigned copies = workspace->copies;
    unsigned turn = add_relaxed(&workspace->turn, 1) % copies;

    for (unsigned i = 0; i < copies; i++) {
        struct slot *slot = &workspace->ring[(turn + i) % copies];
        if ((user_of(slot) == user || user_of(slot) == NOBODY) && try_take(slot, IDLE))
            return slot;
    }
    /* Taking over another stream's slot costs no more than a loan, and makes the next use fast. A
     * capturing stream keeps its buffer, because freeing it would move it to the graph pool. */
    for (unsigned i = 0; i < copies; i++) {
        struct slot *slot = &workspace->ring[(turn + i) % copies];
        if (!try_take(slot, IDLE))
            continue;
        if (!is_under_capture(slot))
            return slot;
        leave(slot, IDLE);
    }
    return NULL;
}

static struct slot *take_loan(mtpool_workspace *workspace)
{
    struct slot *_Atomic *loans = loans_of(workspace);
    struct slot *first = *loans;
    for (struct slot *loan = first; loan; loan = loan->next)
        if (try_take(loan, IDLE))
            return loan;

    struct slot *loan = new_record(sizeof *loan);
    if (!loan)
        return NULL;
    atomic_init(&loan->state, BUSY);
    atomic_init(&loan->user, NOBODY);
    loan->is_loan = true;
    do
        loan->next = first;
    while (!compare_swap(loans, &first, loan));
    return loan;
}

/* Allocates an ordinary block as the last resort, and reports any failure. No slot is held during
 * the allocation, because the pressure callback may never return. */
static void *lend(mtpool_workspace *workspace, mtpool_stream *stream, uint64_t user, size_t size)
{
    void *buffer = stream ? mtpool_alloc_async(stream, size) : mtpool_alloc(workspace->pool, size);
    struct slot *loan = buffer ? take_loan(workspace) : NULL;
    if (!loan) {
        mtpool_free(workspace->pool, buffer);
        return NULL;
    }
    keep(loan, buffer, stream, user, size);
    leave(loan, (uintptr_t)buffer);
    return buffer;
}

/* A retained buffer is unsafe on a capturing stream, because the graph would keep its address. It
 * is also unsafe in memory that the CPU writes, because the CPU ignores stream order. */
static bool may_reuse_on(const mtpool *pool, const mtpool_stream *stream)
{
    return !stream || !(mtp_stream_is_capturing(stream) || mtp_pool_has_cpu_access(pool));
}

static mtpool_status refuse_null(void)
{
    return mtp_fail(MTPOOL_INVALID_ARGUMENT, "the workspace is NULL");
}

static void discard(struct mtp_attachment *attachment)
{
    mtpool_workspace *workspace = container_of(attachment, mtpool_workspace, attachment);
    for (struct slot *loan = *loans_of(workspace), *next; loan; loan = next) {
        next = loan->next;
        mtp_meta_free(&mtp_process_meta, loan, sizeof *loan);
    }
    mtp_meta_free(&mtp_process_meta, workspace, size_with(workspace->copies));
}

mtpool_workspace *mtpool_workspace_create(mtpool *pool, unsigned copies)
{
    mtp_notice_fork();
    if (!pool) {
        mtp_fail(MTPOOL_INVALID_ARGUMENT, "the pool is NULL");
        return NULL;
    }
    if (copies == 0 || copies > MAX_COPIES) {
        mtp_fail(MTPOOL_INVALID_ARGUMENT, "a workspace has 1 to %d copies, not %u", MAX_COPIES,
                 copies);
        return NULL;
    }
    mtpool_workspace *workspace = new_record(size_with(copies));
    if (!workspace)
        return NULL;

    workspace->attachment.end = discard;
    workspace->pool = pool;
    workspace->copies = copies;
    for (unsigned i = 0; i < copies; i++) {
        atomic_init(&workspace->ring[i].user, NOBODY);
        atomic_init(&workspace->ring[i].next, i + 1 < copies ? &workspace->ring[i + 1] : NULL);
    }
    mtp_pool_attach(pool, &workspace->attachment);
    return workspace;
}

void *mtpool_workspace_acquire(mtpool_workspace *workspace, mtpool_stream *stream, size_t size)
{
    if (!workspace) {
        refuse_null();
        return NULL;
    }
    mtpool *pool = workspace->pool;
    uint64_t user = stream ? mtp_stream_serial(stream) : NO_STREAM;
    if (stream && (user == NO_STREAM || mtp_stream_pool(stream) != pool)) {
        mtp_fail(MTPOOL_INVALID_ARGUMENT, "the stream is not attached to the workspace's pool");
        return NULL;
    }

    struct slot *slot = may_reuse_on(pool, stream) ? take_from_ring(workspace, user) : NULL;
    if (!slot)
        return lend(workspace, stream, user, size);

    bool fits = user_of(slot) == user && slot->capacity >= size;
    void *buffer = fits || refill(pool, slot, stream, user, size) ? slot->buffer : NULL;
    leave(slot, buffer ? (uintptr_t)buffer : IDLE);
    return buffer ? buffer : lend(workspace, stream, user, size);
}

mtpool_status mtpool_workspace_release(mtpool_workspace *workspace, void *buffer)
{
    if (!workspace)
        return refuse_null();
    if (!buffer)
        return MTPOOL_OK;

    struct slot *slot = (uintptr_t)buffer == BUSY ? NULL : workspace->ring;
    while (slot && !try_take(slot, (uintptr_t)buffer))
        slot = slot->next;
    if (!slot)
        return mtp_fail(MTPOOL_BAD_POINTER,
                        "%p is not held from this workspace: it is foreign or already released",
                        buffer);

    /* If a capture began while the buffer was held, the graph may have its address. */
    mtpool_status status = MTPOOL_OK;
    if (slot->is_loan || is_under_capture(slot))
        status = empty(workspace->pool, slot);
    leave(slot, IDLE);
    return status;
}

mtpool_status mtpool_workspace_destroy(mtpool_workspace *workspace)
{
    mtp_notice_fork();
    if (!workspace)
        return refuse_null();
    unsigned held = 0;
    for (struct slot *slot = workspace->ring; slot; slot = slot->next)
        held += slot->state != IDLE;
    if (held)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT,
                        "%u of the workspace's buffers are still held; release them first", held);

    for (unsigned i = 0; i < workspace->copies; i++)
        empty(workspace->pool, &workspace->ring[i]);
    mtp_pool_detach(workspace->pool, &workspace->attachment);
    discard(&workspace->attachment);
    return MTPOOL_OK;
}
