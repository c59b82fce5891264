/* A pool: the parts below, put together. */
#ifndef MTP_POOL_POOL_H
#define MTP_POOL_POOL_H

#include "backend/place.h"
#include "cache/thread.h"
#include "pool/options.h"

#include <pthread.h>

enum {
    MTP_SMALL_QUANTA = MTP_MAX_SMALL / MTP_QUANTUM + 1
};

struct mtp_attachment;
struct mtp_listing;

struct mtpool {
    struct mtp_lanes lanes; /* first, so that a pool's address is its plain lane's */
    struct mtp_store store;

    /* Fixed, or changed only by mtpool_configure(). */
    _Atomic uint64_t options[MTP_OPTION_COUNT] MTP_OWN_LINE;
    size_t alignment;
    enum mtp_slot slot; /* of the plain lane's caches */
    bool has_device;    /* the back end has fences or a synchronize */
    bool is_virtual;
    bool is_host_memory; /* our own mappings: fresh pages are zero, and the kernel takes advice */
    bool is_forked_away; /* a device pool in a child process */
    bool is_permanent;
    struct mtp_trace *trace;
    _Atomic uint64_t lulls_ended;
    _Atomic uint64_t lull; /* see release.c */
    /* Blocks above the classes and up to this size need no option but the alignment. */
    _Atomic size_t largest_simple;
    /* From a size to its class, for the fast paths. No class where a request needs a closer look.
     */
    _Atomic uint8_t class_by_step[MTP_STEP_COUNT];
    _Atomic uint8_t
        class_by_quanta[MTP_SMALL_QUANTA]; /* small classes alone, and one step shorter */

    struct mtp_caches caches MTP_OWN_LINE;
    struct mtp_slabs slabs;
    /* Slabs that get huge pages have the second heap to themselves, which keeps those dense. */
    struct mtp_heap heaps[2];
    size_t heap_count;
    struct mtp_meta meta MTP_OWN_LINE;

    /* See decay.c. */
    _Atomic uint64_t next_tick MTP_OWN_LINE;
    _Atomic uint64_t next_release;
    _Atomic unsigned background_passes; /* moves on at the start of each, and at its end */
    _Atomic(const void *) first_user;
    _Atomic bool has_second_user;

    /* See supply.c. */
    _Atomic size_t growth_since_tidying MTP_OWN_LINE;
    _Atomic size_t tidyings_in_a_row;
    _Atomic size_t unfenced_blocks; /* freed where only a synchronize can reach them */
    _Atomic size_t unfenced_bytes;
    _Atomic size_t direct_chunks;
    _Atomic bool fills_large_blocks; /* at the last look: see huge_pages.c */

    _Atomic uint64_t failed_allocs;
    _Atomic uint64_t bad_frees;

    /* The control lock orders the calls that may wait: configuring, attaching, capturing. */
    pthread_mutex_t control;
    mtpool_pressure_fn *on_pressure;
    void *pressure_context;
    struct mtp_attachment *attachments;

    struct mtp_listing *listing;
    void (*close_place)(void *context);
    char place[MTP_NAME_SIZE];
    char name[MTP_NAME_SIZE + sizeof "#18446744073709551615"];
};

static inline uint64_t mtp_option(const mtpool *pool, enum mtp_option option)
{
    return load_relaxed(&pool->options[option]);
}

static inline mtpool *mtp_pool_of(const mtpool_stream *lane)
{
    return container_of(lane->lanes, mtpool, lanes);
}

static inline enum mtp_slot mtp_slot_of(const mtpool *pool, const mtpool_stream *lane)
{
    return lane == &pool->lanes.plain ? pool->slot : MTP_SLOT_STREAM;
}

static inline struct mtp_cache *mtp_pool_cache(mtpool *pool, mtpool_stream *lane)
{
    return mtp_thread_cache(&pool->caches, lane, mtp_slot_of(pool, lane));
}

/* After a miss: true if the fast path looked in the wrong cache, and would now find the right one.
 */
static inline bool mtp_pool_switch_cache(mtpool *pool, mtpool_stream *lane)
{
    enum mtp_slot slot = mtp_slot_of(pool, lane);
    return unlikely(load_relaxed(&mtpool_private_recent[slot]->lane) != lane) &&
           mtp_thread_find_cache(&pool->caches, lane, slot) != &mtp_no_cache;
}

/* ---- What public calls check first. Each failure becomes the thread's latest. ---- */

mtpool_status mtp_refuse_pool(const mtpool *pool, const char *call);
mtpool_status mtp_refuse_stream(const mtpool_stream *stream, const char *call);

static inline mtpool_status mtp_check_pool(const mtpool *pool, const char *call)
{
    return likely(pool && !pool->is_forked_away) ? MTPOOL_OK : mtp_refuse_pool(pool, call);
}

static inline mtpool_status mtp_check_stream(const mtpool_stream *stream, const char *call)
{
    return likely(stream && load_relaxed(&stream->serial) && !mtp_pool_of(stream)->is_forked_away)
               ? MTPOOL_OK
               : mtp_refuse_stream(stream, call);
}

/* Makes the noted cause the failure of a call on a pool. Passes MTPOOL_OK through. */
mtpool_status mtp_conclude(const mtpool *pool, const char *call, mtpool_status status);

/* Finds the live block that starts at `address`, or fails with MTPOOL_BAD_POINTER. */
mtpool_status mtp_find_live_block(mtpool *pool, const void *address, const char *call,
                                  struct mtp_block *block);

/* Structs that grow at the end. Reading fails, with the cause noted, if the caller's copy sets
 * something beyond ours. */
mtpool_status mtp_read_struct(void *ours, size_t our_size, const void *theirs, const char *type);
void mtp_write_struct(void *theirs, size_t their_size, const void *ours, size_t our_size);

#endif
