/* The pool of one CUDA context for one kind of memory, device or pinned. It wraps an ordinary
 * mtpool, called the "core", whose back end is the driver's own allocation calls.
 *
 * The drop-in cannot use the pools of mtpool_get(). Those know only the primary context, keep it
 * retained, and live until the process exits, whereas this memory must end with its context. */
#ifndef MTP_INTERPOSER_POOL_H
#define MTP_INTERPOSER_POOL_H

#include "interposer/allocations.h"
#include "interposer/contexts.h"

#include <mtpool/mtpool.h>

struct mtp_context_pool {
    struct mtp_context *context;
    enum mtp_memory_kind kind;
    mtpool *core;
    struct mtp_idle_allocations idle;
    atomic_bool has_ended;   /* The context has ended, so the driver has freed the memory itself. */
    atomic_bool is_trim_due; /* A trim was put off because the device was busy. */

    /* The bytes of all allocations from the driver, and of those that hold a block. The latter is
     * what the program would hold without this library. */
    _Atomic size_t held;
    _Atomic size_t live;
    _Atomic size_t peak_live;
};

/* Returns the context's pool, which is created on first use, or NULL if that fails. The caller
 * holds the context's lock. */
struct mtp_context_pool *mtp_pool_of_context(struct mtp_context *context,
                                             enum mtp_memory_kind kind);
/* Destroys the pools of a context that has ended. The caller holds its lock for writing. */
void mtp_pools_discard(struct mtp_context *context);

/* Returns a live block, or NULL with the core's last error set. The caller holds the context's
 * lock. */
void *mtp_pool_alloc(struct mtp_context_pool *pool, size_t size, unsigned host_flags);

/* These two complete a free that mtp_allocations_begin_free() has begun. The first waits for the
 * device as the driver's free would, and leaves the block live if that fails. After the second, the
 * device may still be using the block, so its allocation is never reused. */
CUresult mtp_pool_free(const struct mtp_allocation *allocation);
void mtp_pool_free_without_waiting(const struct mtp_allocation *allocation);

/* Returns the pool's `limit` option, or SIZE_MAX if it has none. */
size_t mtp_pool_limit(const struct mtp_context_pool *pool);

/* The progress of a call that is repeated while it runs out of memory. */
struct mtp_retry {
    unsigned attempts;
    uint64_t releases_seen;
};

/* Call this before the first attempt. */
struct mtp_retry mtp_retry_begin(void);
/* Gives every pool's idle memory back to the driver. Returns true if any memory has gone back since
 * the last attempt began, so that another attempt may succeed. */
bool mtp_retry_make_room(struct mtp_retry *retry);

/* Evaluates a call to the driver, and repeats it if the pools' idle memory was in its way. */
#define MTP_WITH_RETRY(call)                                                                       \
    ({                                                                                             \
        struct mtp_retry retry = mtp_retry_begin();                                                \
        CUresult last_result;                                                                      \
        do                                                                                         \
            last_result = (call);                                                                  \
        while (last_result == MTP_CUDA_ERROR_OUT_OF_MEMORY && mtp_retry_make_room(&retry));        \
        last_result;                                                                               \
    })

#endif
