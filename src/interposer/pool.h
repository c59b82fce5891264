/* The pool of one context for one kind of memory, and its back end.
 *
 * The pools of mtpool_get() cannot serve here. They keep the primary context retained, know no
 * other, and live until the process exits, whereas this memory must end with its context. */
#ifndef MTP_INTERPOSER_POOL_H
#define MTP_INTERPOSER_POOL_H

#include "interposer/allocations.h"
#include "interposer/contexts.h"

#include <mtpool/mtpool.h>

struct mtp_context_pool {
    struct mtp_context *context;
    enum mtp_memory_kind kind;
    mtpool *core;
    atomic_bool has_ended; /* The driver has taken the chunks back itself. */

    struct mtp_holdings holdings;
    _Atomic size_t peak_held;
    /* What the driver would hold for the same allocations. */
    _Atomic size_t demand;
    _Atomic size_t peak_demand;

    /* Blocks that the program has freed, but whose work nobody has waited for yet. */
    _Atomic(struct mtp_allocation *) pending;
};

/* The context's pool, which is made on first use, or NULL. The caller holds the context's lock. */
struct mtp_context_pool *mtp_pool_of_context(struct mtp_context *context,
                                             enum mtp_memory_kind kind);
/* For a context that has ended. The caller holds its lock for writing. */
void mtp_pools_discard(struct mtp_context *context);

/* Returns NULL with the core's last error set. The caller holds the context's lock. */
void *mtp_pool_alloc(struct mtp_context_pool *pool, size_t size);

/* Each of these frees an allocation that has been taken out of the records. The first waits for the
 * device as the driver's free would, and leaves the allocation to the caller if that fails. */
CUresult mtp_pool_free(struct mtp_allocation *allocation);
void mtp_pool_free_later(struct mtp_allocation *allocation);

/* Returns every pool's unused chunks to the driver. False means that there are no pools. */
bool mtp_pools_give_back(void);

/* Evaluates a call of the driver, and does so again if the pools may have been in its way. */
#define MTP_WITH_RETRY(call)                                                                       \
    ({                                                                                             \
        CUresult first_result = (call);                                                            \
        first_result == MTP_CUDA_ERROR_OUT_OF_MEMORY &&mtp_pools_give_back() ? (call)              \
                                                                             : first_result;       \
    })

#endif
