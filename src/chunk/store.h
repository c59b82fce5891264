/* The store holds a pool's memory from the back end: it makes the calls, keeps to the limit and
 * counts. It decides nothing, and is never called with an arena held.
 *
 * Failures note their cause. */
#ifndef MTP_CHUNK_STORE_H
#define MTP_CHUNK_STORE_H

#include "base/error.h"
#include "base/gate.h"
#include "base/watch.h"
#include "chunk/map.h"
#include "chunk/table.h"

#include <mtpool/backend.h>

struct mtp_store {
    struct mtp_map map;
    mtpool_backend backend;
    void *context;
    size_t alignment; /* the pool's */
    size_t red_zone;  /* after every block; 0 unless a tool watches them */
    struct mtp_meta *meta;
    struct mtp_table table;

    /* Entered for the whole of a growth or a release, while memory is neither in the heap nor in
     * the back end. The hooks change only while it is closed. */
    struct mtp_gate transit MTP_OWN_LINE;
    mtpool_chunk_hooks hooks;
    void *hooks_context;
    struct mtp_inbox lost; /* chunks that the back end failed to take back */

    _Atomic size_t limit;
    _Atomic size_t charged; /* reserved, plus calls in flight; never raised above the limit */
    _Atomic size_t reserved;
    _Atomic size_t peak_reserved;
    _Atomic size_t unusable;
    _Atomic size_t chunks;
    _Atomic uint64_t allocs;
    _Atomic uint64_t frees;
    _Atomic uint64_t synchronizations;
};

void mtp_store_init(struct mtp_store *store, struct mtp_meta *meta, const mtpool_backend *backend,
                    void *context, size_t alignment);

/* Gives the status of a back-end call a cause, where the back end noted none, and makes sure that
 * it is a status. Call mtp_forget_cause() before the back end. */
mtpool_status mtp_store_check(const char *call, mtpool_status status);

#define MTP_STORE_CALL(store, function, ...)                                                       \
    (mtp_forget_cause(),                                                                           \
     mtp_store_check(#function, (store)->backend.function((store)->context, ##__VA_ARGS__)))

/* A plain chunk, or a range with nothing committed. */
mtpool_status mtp_store_alloc(struct mtp_store *store, size_t size, enum mtp_chunk_use use,
                              struct mtp_chunk **result);
mtpool_status mtp_store_reserve(struct mtp_store *store, size_t size, enum mtp_chunk_use use,
                                struct mtp_chunk **result);

/* For a chunk that is not in the heap yet. */
void mtp_store_align_start(struct mtp_store *store, struct mtp_chunk *chunk, size_t alignment);

/* Commits the vacant granules of a range, and gives the longest run of them. */
mtpool_status mtp_store_commit(struct mtp_store *store, struct mtp_chunk *chunk,
                               struct mtp_range range, struct mtp_range *fresh);

/* The caller is inside the capture gate, and synchronizes before it gives memory back. */
mtpool_status mtp_store_synchronize(struct mtp_store *store);
mtpool_status mtp_store_decommit(struct mtp_store *store, struct mtp_chunk *chunk,
                                 struct mtp_range range);
/* The chunk is gone afterwards, even if the back end fails; its bytes are then unusable. */
mtpool_status mtp_store_release(struct mtp_store *store, struct mtp_chunk *chunk);
mtpool_status mtp_store_release_all(struct mtp_store *store);

/* Registers every chunk with the new hooks, or none; NULL removes the hooks. */
mtpool_status mtp_store_set_hooks(struct mtp_store *store, const mtpool_chunk_hooks *hooks,
                                  void *context);

#endif
