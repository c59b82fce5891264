/* The store holds the memory that a pool has from its back end. It calls the back end, enforces the
 * limit and keeps the statistics. It has no policy: src/supply decides when memory comes and goes.
 * It must not be called with an arena held.
 *
 * A *plain* chunk gets all its memory at once. A *virtual* chunk is a range of addresses, whose
 * granules are committed later. A chunk is *published* while it is in the store's table.
 *
 * The functions that get and release whole chunks are in lifetime.c, and those that commit and
 * decommit parts of a virtual chunk are in granules.c.
 *
 * Functions that fail note the cause (base/error.h). */
#ifndef MTP_CHUNK_STORE_H
#define MTP_CHUNK_STORE_H

#include "base/cancellation.h"
#include "base/capture_gate.h"
#include "base/changes.h"
#include "base/error.h"
#include "base/memcheck.h"
#include "base/wait.h"
#include "chunk/map.h"
#include "chunk/table.h"

#include <mtpool/backend.h>

struct mtp_sleep;

struct mtp_store {
    struct mtp_map map;
    mtpool_backend backend;
    void *context;
    size_t alignment;            /* the pool's alignment */
    size_t red_zone;             /* bytes after every block; 0 unless a tool checks the pool */
    bool uses_nvtx;              /* the tool is Compute Sanitizer, not a tool for host memory */
    struct mtp_devices *devices; /* NULL if unknown */
    bool is_private;             /* graphs may use its free memory, so only a trim releases it */
    /* This is not NULL while the pool sleeps (see sleep/sleep.c). Nothing is committed or moved
     * meanwhile. */
    _Atomic(struct mtp_sleep *) sleep;
    struct mtp_meta *meta;
    struct mtp_table table;

    struct mtp_change_counter changes MTP_OWN_LINE;
    struct mtp_grace threads_in_flight MTP_OWN_LINE; /* see chunk/in_flight.h */

    /* Threads are inside this gate while they add or remove a chunk, and while they decommit in a
     * pool that can sleep. It is closed to change the hooks, and to put pieces to sleep or wake
     * them. */
    struct mtp_gate chunk_gate;
    mtpool_chunk_hooks hooks;
    void *hooks_context;
    _Atomic(mtpool_backing_fn *) on_backing; /* set once, after `backing_context` */
    void *backing_context;
    /* The number of private pools that use this pool, and of sleeping pools that have saved blocks
     * in it. */
    _Atomic size_t borrowers;
    struct mtp_mpsc_stack refused; /* chunks that the back end failed to take back */

    _Atomic size_t limit;
    /* The bound on `charged`. It equals the limit, except while a lower limit is being tried. */
    _Atomic size_t ceiling;
    _Atomic bool is_changing_limit; /* a request that runs out meanwhile waits for the outcome */
    _Atomic size_t capacity;        /* cached by mtp_store_capacity(); 0 until known */
    _Atomic size_t charged;         /* `reserved`, plus bytes that are being requested */
    _Atomic size_t reserved;        /* bytes that are really held from the back end */
    _Atomic size_t lent;            /* the part of `reserved` that private pools have committed */
    _Atomic size_t purged;          /* committed, but returned to the kernel from inside slabs */
    _Atomic size_t asleep; /* committed, but released until the pool wakes; not in `reserved` */
    _Atomic uint64_t purges;
    _Atomic size_t peak_reserved;
    _Atomic size_t unusable; /* bytes lost to alignment, or in refused chunks */
    _Atomic size_t chunks;
    _Atomic size_t direct_chunks;
    _Atomic uint64_t allocs;
    _Atomic uint64_t frees;
    _Atomic uint64_t synchronizations;
};

static inline bool mtp_store_has_host_memcheck(const struct mtp_store *store)
{
    return store->red_zone && !store->uses_nvtx;
}

void mtp_store_init(struct mtp_store *store, struct mtp_meta *meta, const mtpool_backend *backend,
                    void *context, size_t alignment);

/* Checks the result of a call to the back end. It notes a cause for a failure that has none, and
 * replaces an invalid status. Call mtp_forget_cause() before calling the back end. */
mtpool_status mtp_store_check(const char *call, mtpool_status status);

/* Every call to a back end goes through this macro. It postpones cancellation, because the caller
 * holds locks or memory. */
#define MTP_BACKEND_CALL(store, function, ...)                                                     \
    ({                                                                                             \
        MTP_POSTPONE_CANCELLATION();                                                               \
        (store)->backend.function((store)->context, ##__VA_ARGS__);                                \
    })

/* The same, with the result passed through mtp_store_check(). */
#define MTP_STORE_CALL(store, function, ...)                                                       \
    (mtp_forget_cause(),                                                                           \
     mtp_store_check(#function, MTP_BACKEND_CALL(store, function, ##__VA_ARGS__)))

/* ---- Captures ---- */

/* Returns the devices whose work may use the pool's memory. */
static inline mtp_device_set mtp_store_reach(const struct mtp_store *store)
{
    return store->devices ? atomic_load(&store->devices->reach) : MTP_ANY_DEVICE;
}

/* The result changes when the pool's reach grows, so keep it, and leave the same gate that you
 * entered. */
static inline struct mtp_gate *mtp_store_capture_gate(const struct mtp_store *store)
{
    return mtp_capture_gate(mtp_store_reach(store));
}

static inline bool mtp_store_is_capturing(const struct mtp_store *store)
{
    return mtp_gate_is_closed(mtp_store_capture_gate(store));
}

/* Returns the total memory of the pool's place, or SIZE_MAX if the back end cannot tell. The back
 * end's answer is cached. */
size_t mtp_store_capacity(struct mtp_store *store);

/* ---- Sleep ---- */

/* Putting a pool to sleep sets `sleep` and then waits for the threads that are in flight. A thread
 * that is in flight and finds the pool awake may therefore commit memory. */
static inline bool mtp_store_is_asleep(const struct mtp_store *store)
{
    return atomic_load(&store->sleep) != NULL;
}

/* Notes that the pool is asleep, and returns MTPOOL_UNAVAILABLE. */
mtpool_status mtp_refuse_while_asleep(void);

/* These release and restore the memory of a piece, which the heap still regards as committed. The
 * caller must have closed `chunk_gate`. */
mtpool_status mtp_store_sleep_piece(struct mtp_store *store, struct mtp_chunk *chunk,
                                    struct mtp_range piece);
mtpool_status mtp_store_wake_piece(struct mtp_store *store, struct mtp_chunk *chunk,
                                   struct mtp_range piece);

/* ---- Getting and returning memory ----
 *
 * The caller must be in flight (in_flight.h), or be the only thread that uses the pool. */

/* Returns the bytes that the back end really uses for a plain chunk of this size. */
static inline size_t mtp_store_rounded(const struct mtp_store *store, size_t size)
{
    size_t page = store->backend.alloc_granularity;
    return page && size > page / 2 ? align_up(size, page) : size;
}

/* mtp_store_alloc() gets a plain chunk, and mtp_store_reserve() a virtual chunk with nothing
 * committed. The chunk is published, but is not in a heap yet. */
mtpool_status mtp_store_alloc(struct mtp_store *store, size_t size, enum mtp_chunk_use use,
                              struct mtp_chunk **result);
mtpool_status mtp_store_reserve(struct mtp_store *store, size_t size, enum mtp_chunk_use use,
                                struct mtp_chunk **result);

/* Resizes a direct chunk of host memory with mremap(), which may move it. A move cannot be undone,
 * so mtp_store_prepare_remap() first charges the growth and allocates all the metadata. */
struct mtp_remap {
    struct mtp_chunk *from;
    struct mtp_chunk *to;
    struct mtp_link *leaves;
};

mtpool_status mtp_store_prepare_remap(struct mtp_store *store, struct mtp_chunk *chunk, size_t size,
                                      struct mtp_remap *remap);
/* The chunk must have been taken out of the heap. `remap->to` replaces it in any case, with the old
 * address and size if the kernel has refused. */
mtpool_status mtp_store_remap(struct mtp_store *store, struct mtp_remap *remap);

/* Moves the start of a chunk's usable range up to `alignment`. The chunk must not be in a heap
 * yet. */
void mtp_store_align_start(struct mtp_store *store, struct mtp_chunk *chunk, size_t alignment);

/* Returns the size of the pieces that a commit would make now, or 0 if the back end has no
 * pieces. */
size_t mtp_store_piece_size(const struct mtp_store *store);

/* Commits the decommitted granules of `range`, and sets `*fresh` to the longest run that it has
 * committed. After a failure, some of them may be committed. */
mtpool_status mtp_store_commit(struct mtp_store *store, struct mtp_chunk *chunk,
                               struct mtp_range range, struct mtp_range *fresh);

/* Maps a piece a second time, at decommitted addresses, and counts it only there (see
 * supply/alias.h). The old mapping stays as an alias, which is marked as decommitted but still as a
 * piece. Returns false if the piece could not be mapped. */
bool mtp_store_move_piece(struct mtp_store *store, struct mtp_chunk *from, struct mtp_range piece,
                          struct mtp_chunk *to, uintptr_t address);

/* Waits for all work on the pool's devices, which is needed before memory goes back to a driver.
 * The caller must be inside the capture gate. */
mtpool_status mtp_store_synchronize(struct mtp_store *store);
/* Decommits the committed granules of `range`. If some of their pages were purged earlier, and
 * so have already been subtracted from `reserved`, `purged` is the size of those pages. They
 * must lie in the first run of committed granules. */
mtpool_status mtp_store_decommit_but_for(struct mtp_store *store, struct mtp_chunk *chunk,
                                         struct mtp_range range, size_t purged);

static inline mtpool_status mtp_store_decommit(struct mtp_store *store, struct mtp_chunk *chunk,
                                               struct mtp_range range)
{
    return mtp_store_decommit_but_for(store, chunk, range, 0);
}

/* Unmaps an alias that mtp_store_move_piece() has left. */
mtpool_status mtp_store_unmap_alias(struct mtp_store *store, struct mtp_chunk *chunk,
                                    struct mtp_range piece);
/* Gives a chunk back to the back end. If that fails, the chunk's bytes count as unusable until
 * mtp_store_retry_refused() succeeds. */
mtpool_status mtp_store_release(struct mtp_store *store, struct mtp_chunk *chunk);
mtpool_status mtp_store_retry_refused(struct mtp_store *store);
mtpool_status mtp_store_release_all(struct mtp_store *store);

/* Resets the state that the parent's other threads may have held, in the child of a fork. */
void mtp_store_after_fork(struct mtp_store *store);
/* Called after that, if any of those threads was getting or returning memory. It drops the chunks
 * that are in no heap, and recomputes the counts from the rest. */
void mtp_store_recount(struct mtp_store *store);

#endif
