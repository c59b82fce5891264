/* The store holds a pool's memory from the back end: it makes the calls, keeps to the limit and
 * counts. It decides nothing, and is never called with an arena held.
 *
 * Failures note their cause. */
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
    size_t alignment;            /* the pool's */
    size_t red_zone;             /* after every block; 0 unless a tool watches them */
    bool uses_nvtx;              /* that tool is Compute Sanitizer, and not one for the host */
    struct mtp_devices *devices; /* NULL if unknown */
    bool is_private;             /* graphs may use its free memory, so only a trim releases that */
    /* Not NULL while the pool sleeps: see sleep/sleep.c. Nothing is committed or moved then. */
    _Atomic(struct mtp_sleep *) sleep;
    struct mtp_meta *meta;
    struct mtp_table table;

    struct mtp_change_counter changes MTP_OWN_LINE;
    struct mtp_grace threads_in_flight MTP_OWN_LINE; /* see chunk/in_flight.h */

    /* Entered while a chunk comes or goes, and around a decommit in a pool that can sleep. The
     * hooks change, and pieces sleep and wake, only while it is closed. */
    struct mtp_gate chunk_gate;
    mtpool_chunk_hooks hooks;
    void *hooks_context;
    _Atomic(mtpool_backing_fn *) on_backing; /* set once, after its context */
    void *backing_context;
    _Atomic size_t borrowers; /* private pools, and sleeping ones that have saved blocks here */
    struct mtp_mpsc_stack refused; /* chunks that the back end failed to take back */

    _Atomic size_t limit;
    _Atomic size_t ceiling;         /* for growth: the limit, or a lower one that is being tried */
    _Atomic bool is_changing_limit; /* a request that runs out meanwhile awaits the outcome */
    _Atomic size_t capacity;        /* of the place, once the back end has told it; 0 until then */
    _Atomic size_t charged;         /* reserved, plus calls in flight */
    _Atomic size_t reserved;
    _Atomic size_t lent;   /* the part of that which private pools have committed for themselves */
    _Atomic size_t purged; /* committed, but in pages of slabs that have gone back to the kernel */
    _Atomic size_t asleep; /* committed, but given back until the pool wakes; not in `reserved` */
    _Atomic uint64_t purges;
    _Atomic size_t peak_reserved;
    _Atomic size_t unusable;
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

/* Gives the status of a back-end call a cause, where the back end noted none, and makes sure that
 * it is a status. Call mtp_forget_cause() before the back end. */
mtpool_status mtp_store_check(const char *call, mtpool_status status);

/* Every call to a back end goes through this, since its caller holds locks or memory. */
#define MTP_BACKEND_CALL(store, function, ...)                                                     \
    ({                                                                                             \
        MTP_POSTPONE_CANCELLATION();                                                               \
        (store)->backend.function((store)->context, ##__VA_ARGS__);                                \
    })

#define MTP_STORE_CALL(store, function, ...)                                                       \
    (mtp_forget_cause(),                                                                           \
     mtp_store_check(#function, MTP_BACKEND_CALL(store, function, ##__VA_ARGS__)))

/* ---- Captures ---- */

static inline mtp_device_set mtp_store_reach(const struct mtp_store *store)
{
    return store->devices ? atomic_load(&store->devices->reach) : MTP_ANY_DEVICE;
}

/* It changes as the reach grows, so leave the one that you entered. */
static inline struct mtp_gate *mtp_store_capture_gate(const struct mtp_store *store)
{
    return mtp_capture_gate(mtp_store_reach(store));
}

static inline bool mtp_store_is_capturing(const struct mtp_store *store)
{
    return mtp_gate_is_closed(mtp_store_capture_gate(store));
}

/* The bytes that the place has in all, or SIZE_MAX if the back end will not say. It asks once. */
size_t mtp_store_capacity(struct mtp_store *store);

/* ---- Sleep ---- */

/* A sleep sets this and then waits for the transits, so a thread that is in one and finds the pool
 * awake may commit. */
static inline bool mtp_store_is_asleep(const struct mtp_store *store)
{
    return atomic_load(&store->sleep) != NULL;
}

/* Notes the cause too. */
mtpool_status mtp_refuse_while_asleep(void);

/* These take away and restore the memory of a piece, which stays committed as far as the heap
 * knows. The caller has closed `chunk_gate`. */
mtpool_status mtp_store_sleep_piece(struct mtp_store *store, struct mtp_chunk *chunk,
                                    struct mtp_range piece);
mtpool_status mtp_store_wake_piece(struct mtp_store *store, struct mtp_chunk *chunk,
                                   struct mtp_range piece);

/* ---- Taking and giving back; the caller is in flight, or alone with the pool ---- */

/* What the back end really takes for a plain chunk of this size. */
static inline size_t mtp_store_rounded(const struct mtp_store *store, size_t size)
{
    size_t page = store->backend.alloc_granularity;
    return page && size > page / 2 ? align_up(size, page) : size;
}

/* A plain chunk, or a range with nothing committed. */
mtpool_status mtp_store_alloc(struct mtp_store *store, size_t size, enum mtp_chunk_use use,
                              struct mtp_chunk **result);
mtpool_status mtp_store_reserve(struct mtp_store *store, size_t size, enum mtp_chunk_use use,
                                struct mtp_chunk **result);

/* Resizing a direct chunk of the host's memory, which the kernel may move. Once it has, there is no
 * way back, so all that could fail for lack of metadata is done first. */
struct mtp_remap {
    struct mtp_chunk *from;
    struct mtp_chunk *to;
    struct mtp_link *leaves;
};

mtpool_status mtp_store_prepare_remap(struct mtp_store *store, struct mtp_chunk *chunk, size_t size,
                                      struct mtp_remap *remap);
/* For a chunk that is out of the heap. `to` replaces it, unchanged if the kernel has refused. */
mtpool_status mtp_store_remap(struct mtp_store *store, struct mtp_remap *remap);

/* For a chunk that is not in the heap yet. */
void mtp_store_align_start(struct mtp_store *store, struct mtp_chunk *chunk, size_t alignment);

/* Of the pieces that it commits now; 0 if the back end has none. */
size_t mtp_store_piece_size(const struct mtp_store *store);

/* Commits the decommitted granules of a range, and gives the longest run of them. */
mtpool_status mtp_store_commit(struct mtp_store *store, struct mtp_chunk *chunk,
                               struct mtp_range range, struct mtp_range *fresh);

/* Maps a piece at decommitted addresses too, and counts it there alone: see supply/alias.h. The
 * alias that it leaves reads as decommitted, but is still a piece. False if the back end refuses.
 */
bool mtp_store_move_piece(struct mtp_store *store, struct mtp_chunk *from, struct mtp_range piece,
                          struct mtp_chunk *to, uintptr_t address);

/* The caller is inside the capture gate, and synchronizes before it gives memory back. */
mtpool_status mtp_store_synchronize(struct mtp_store *store);
/* `purged` bytes of its first committed run have been counted as returned already. */
mtpool_status mtp_store_decommit_but_for(struct mtp_store *store, struct mtp_chunk *chunk,
                                         struct mtp_range range, size_t purged);

static inline mtpool_status mtp_store_decommit(struct mtp_store *store, struct mtp_chunk *chunk,
                                               struct mtp_range range)
{
    return mtp_store_decommit_but_for(store, chunk, range, 0);
}

mtpool_status mtp_store_unmap_alias(struct mtp_store *store, struct mtp_chunk *chunk,
                                    struct mtp_range piece);
/* If the back end fails, the chunk's bytes are unusable until a later try succeeds. */
mtpool_status mtp_store_release(struct mtp_store *store, struct mtp_chunk *chunk);
mtpool_status mtp_store_retry_refused(struct mtp_store *store);
mtpool_status mtp_store_release_all(struct mtp_store *store);

void mtp_store_after_fork(struct mtp_store *store);
/* Then, if vanished threads were getting or returning memory: forgets the chunks that are in no
 * heap, and counts the rest again. */
void mtp_store_recount(struct mtp_store *store);

#endif
