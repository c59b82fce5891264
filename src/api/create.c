/* Creating and destroying pools. */
#include "api/create.h"

#include "api/arguments.h"
#include "api/backend_table.h"
#include "api/configure.h"
#include "api/observers.h"
#include "backend/host.h"
#include "backend/vendors.h"
#include "base/cancellation.h"
#include "base/nvtx.h"
#include "base/tuning.h"
#include "control/service.h"
#include "pool/attachment.h"
#include "pool/registry.h"
#include "record/trace.h"
#include "slab/purge.h"
#include "stream/capturing.h"
#include "stream/graph.h"
#include "supply/limit.h"

#include <stdio.h>
#include <string.h>

const struct mtp_pool_role mtp_ordinary_role = {.slot = MTP_SLOT_POOL};

static void name_pool(mtpool *pool, const char *place, const char *name)
{
    static _Atomic size_t unnamed_pools;
    snprintf(pool->place, sizeof pool->place, "%s", place);
    if (*name)
        snprintf(pool->name, sizeof pool->name, "%s", name);
    else
        snprintf(pool->name, sizeof pool->name, "%s#%zu", place,
                 add_relaxed(&unnamed_pools, 1) + 1);
}

/* Chooses which blocks get a second heap, so that they do not share chunks with the rest. */
static enum mtp_kept_apart choose_what_to_keep_apart(const mtpool *pool)
{
    if (mtp_option(pool, MTP_RESERVE) || pool->store.is_private)
        return MTP_NOTHING_APART;
    if (pool->is_host_memory && pool->is_virtual && mtp_option(pool, MTP_HUGE_PAGES))
        return MTP_SLABS_APART;
    return pool->store.backend.alloc_granularity ? MTP_CACHEABLE_APART : MTP_NOTHING_APART;
}

/* Initializes the pool's parts and its fixed options. Returns false if metadata runs out. */
static bool assemble(mtpool *pool, const struct mtp_place *place, const struct mtp_options *options)
{
    const uint64_t *values = options->values;
    mtpool_backend backend = place->backend;
    name_pool(pool, backend.name, options->name);
    backend.name = pool->place;
    pool->alignment =
        max_size(values[MTP_ALIGNMENT] ? values[MTP_ALIGNMENT] : backend.alignment, MTP_QUANTUM);
    pool->has_device = backend.synchronize || backend.fence_record;
    pool->is_virtual = backend.granularity && values[MTP_VIRTUAL] != MTP_OFF;
    for (size_t option = MTP_FIRST_FIXED_OPTION; option < MTP_OPTION_COUNT; option++)
        store_relaxed(&pool->options[option], values[option]);
    pthread_mutex_init(&pool->configuring, NULL);
    pthread_mutex_init(&pool->control, NULL);

    mtp_store_init(&pool->store, &pool->meta, &backend, place->context, pool->alignment);
    pool->store.devices = place->devices;
    pool->store.is_private = place->is_private;
    pool->store.table.is_of_graph_pool = place->is_graph_pool;
    MTP_IF_MEMCHECK(pool->is_host_memory && !pool->serves_libc,
                    pool->store.red_zone = mtp_memcheck_begin(pool) ? MTP_RED_ZONE : 0);
    MTP_IF_NVTX(pool->store.uses_nvtx, pool->store.red_zone = MTP_RED_ZONE);
    const struct mtp_domain_settings settings = {
        .is_virtual = pool->is_virtual,
        .has_reserve = values[MTP_RESERVE],
        .is_on_nodes = pool->is_host_memory && pool->is_virtual && !values[MTP_RESERVE],
        .apart = choose_what_to_keep_apart(pool),
        /* A device pool always tracks its blocks, because a block's state names its stream. */
        .tracked = values[MTP_CHECK] || pool->has_device,
    };
    /* The tracked fast path rounds sizes to 16 bytes, so it cannot select the tiny class. */
    pool->has_tiny_class = pool->serves_libc && values[MTP_ALIGNMENT] == MTP_TINY &&
                           !values[MTP_PADDING] && !settings.tracked;
    if (pool->serves_libc && !settings.tracked)
        mtp_map_create_flat_table(&pool->store.map, &pool->meta);
    mtp_queues_init(&pool->queues, &pool->store, &pool->domain);
    pool->queues.streams_keep_blocks = !values[MTP_CROSS_STREAM_REUSE];
    pool->caches.slabs = &pool->domain.slabs;
    pool->caches.changes = &pool->store.changes;
    pool->caches.mode = *options->trace || pool->store.red_zone ? MTP_KEY_TRACED
                        : settings.tracked                      ? MTP_KEY_TRACKED
                                                                : MTP_KEY_UNTRACKED;
    return mtp_domain_init(&pool->domain, &pool->store, settings);
}

/* Applies the adjustable options, takes the reserve, and makes the pool visible to other
 * threads. */
static mtpool_status start(mtpool *pool, struct mtp_options options)
{
    mtpool_status status = mtp_resolve_limits(pool, &options);
    if (status == MTPOOL_OK)
        status = mtp_set_limit(pool, options.values[MTP_LIMIT]);
    struct mtp_observers observers = {0};
    if (status == MTPOOL_OK)
        status =
            mtp_observers_prepare(pool, &options, &mtp_public_calls, pool->serves_libc, &observers);
    if (status != MTPOOL_OK)
        return status;
    mtp_adopt_options(pool, &options);
    if (options.values[MTP_RESERVE])
        status = mtp_take_reserve(pool, options.values[MTP_RESERVE]);
    if (status == MTPOOL_OK && *options.trace)
        status = mtp_trace_open(options.trace, &pool->trace);
    /* Adopt even after a failure, so that unmap_pool() releases the services that are now held. */
    mtp_observers_adopt(pool, &observers);
    if (status == MTPOOL_OK && !pool->store.table.is_of_graph_pool && !mtp_registry_add(pool))
        status = mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for metadata");
    if (status != MTPOOL_OK)
        return status;
    mtp_decay_restart(pool);
    /* The malloc pool is created inside the first malloc(), where no thread can be started. */
    if (mtp_decay_is_on(pool) && !pool->serves_libc)
        mtp_decay_update_thread();
    return MTPOOL_OK;
}

/* Frees the pool's metadata. `room` is the creator's storage for the pool, if it gave any. */
static void unmap_pool(mtpool *pool, struct mtp_supply *room)
{
    MTP_IF_MEMCHECK(mtp_store_has_host_memcheck(&pool->store), mtp_memcheck_end(pool));
    mtp_services_release(pool->services);
    if (pool->trace)
        mtp_trace_close(pool->trace);
    mtp_table_close(&pool->store.table);
    mtp_meta_destroy(&pool->meta);
    if (room)
        memset(room, 0, sizeof *room);
    else
        mtp_os_unmap(mtp_supply_of(pool), sizeof *room);
}

/* Creates a pool on an open place. `kind` is NULL for a custom back end or a private pool. */
static mtpool_status create(const struct mtp_place *place, const struct mtp_options *options,
                            const struct mtp_pool_role *role, const struct mtp_place_kind *kind,
                            mtpool **created)
{
    mtp_notice_fork();
    if (!options->values[MTP_CROSS_STREAM_REUSE] && place->backend.fence_record &&
        !place->backend.synchronize)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "cross_stream_reuse=off needs a back end with synchronize");
    struct mtp_supply *supply = role->room ? role->room : mtp_os_map(sizeof *supply);
    if (!supply)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for metadata");
    mtpool *pool = &supply->pool;
    pool->slot = role->slot;
    pool->serves_libc = role->serves_libc;
    /* Only running threads gain from a cache, so allow one budget for each processor. */
    if (role->serves_libc)
        pool->caches.total_budgets = mtp_os_processor_count();
    pool->is_host_memory = kind == &mtp_host_kind;
    pool->is_on_host = pool->is_host_memory || kind == &mtp_host_locked_kind;
    MTP_IF_NVTX(kind == &mtp_cuda_kind, pool->store.uses_nvtx = mtp_nvtx_begin());
    pool->close_place = place->close;
    struct mtp_first_failure failure = {0};
    mtp_keep_first_failure(&failure, assemble(pool, place, options) ? start(pool, *options)
                                                                    : MTPOOL_OUT_OF_MEMORY);
    if (failure.status == MTPOOL_OK) {
        *created = pool;
        return MTPOOL_OK;
    }
    /* No block has been handed out, so there is no device work to wait for. */
    mtp_store_release_all(&pool->store);
    unmap_pool(pool, role->room);
    return mtp_recall_failure(&failure);
}

struct mtp_options mtp_options_of_place(const struct mtp_place_id *id)
{
    struct mtp_options options = mtp_default_options;
    mtp_options_parse(id->kind->default_options, MTP_AT_CREATION, &options);
    return options;
}

mtpool_status mtp_pool_create_at(const struct mtp_place_id *id, const struct mtp_options *options,
                                 const struct mtp_pool_role *role, mtpool **pool)
{
    MTP_POSTPONE_CANCELLATION();
    const struct mtp_place_options wanted = {.virtual_memory =
                                                 options->values[MTP_VIRTUAL] == MTP_ON,
                                             .peers = options->values[MTP_PEERS]};
    struct mtp_place place = {0};
    mtpool_status status = id->kind->open(id->device, &wanted, &place);
    if (status != MTPOOL_OK)
        return status;
    place.backend.name = id->name;
    status = create(&place, options, role, id->kind, pool);
    if (status != MTPOOL_OK && place.close)
        place.close(place.context);
    return status;
}

mtpool_status mtp_pool_create_on(const struct mtp_place *place, const struct mtp_options *options,
                                 mtpool **pool)
{
    MTP_POSTPONE_CANCELLATION();
    mtpool_status status = create(place, options, &mtp_ordinary_role, NULL, pool);
    if (status != MTPOOL_OK && place->close)
        place->close(place->context);
    return status;
}

mtpool *mtpool_create(const char *place, const char *options)
{
    mtpool *pool = NULL;
    struct mtp_place_id id;
    mtp_notice_fork();
    mtpool_status status = mtp_place_resolve(place, &id);
    if (status == MTPOOL_OK) {
        struct mtp_options parsed = mtp_options_of_place(&id);
        status = mtp_options_parse(options, MTP_AT_CREATION, &parsed);
        if (status == MTPOOL_OK)
            status = mtp_pool_create_at(&id, &parsed, &mtp_ordinary_role, &pool);
    }
    if (status != MTPOOL_OK)
        mtp_fail(status, "%s: %s", __func__, mtp_cause());
    return pool;
}

mtpool *mtpool_create_custom(const mtpool_backend *backend, void *context, const char *options)
{
    mtpool *pool = NULL;
    struct mtp_place place = {.context = context};
    struct mtp_options parsed = mtp_default_options;
    mtpool_status status = mtp_read_backend(backend, &place.backend);
    if (status == MTPOOL_OK)
        status = mtp_options_parse(options, MTP_AT_CREATION, &parsed);
    if (status == MTPOOL_OK)
        status = mtp_pool_create_on(&place, &parsed, &pool);
    if (status != MTPOOL_OK)
        mtp_fail(status, "%s: %s", __func__, mtp_cause());
    return pool;
}

/* ---- Destroying ---- */

/* Frees everything that the pool holds. The caller has waited for the device. A device pool that
 * was inherited through a fork frees only its metadata, because the child cannot use the driver. */
static mtpool_status tear_down(mtpool *pool)
{
    if (!pool->is_lost_to_fork)
        mtp_domain_assert_sound(&pool->domain);
    mtp_observers_finish(pool);
    if (pool->registry_entry)
        mtp_registry_remove(pool);
    /* This may have been the last pool that needed the background thread. */
    if (mtp_decay_is_on(pool))
        mtp_decay_update_thread();
    mtp_caches_unbind(&pool->caches);
    mtp_pool_end_attachments(pool);
    for (mtpool_graph_pool *graph = NULL; (graph = mtp_graph_next(&pool->queues, graph));) {
        graph->private_pool->is_lost_to_fork = pool->is_lost_to_fork;
        tear_down(graph->private_pool);
    }
    mtpool_status status = MTPOOL_OK;
    if (!pool->is_lost_to_fork) {
        mtp_queues_destroy_fences(&pool->queues);
        if (load_relaxed(&pool->store.purged))
            mtp_slabs_unpurge_all(&pool->domain.slabs);
        struct mtp_link *aliases = mtp_aliases_take(pool);
        struct mtp_first_failure failure = {0};
        mtp_keep_first_failure(&failure, mtp_aliases_unmap(pool, &aliases));
        mtp_keep_first_failure(&failure, mtp_store_release_all(&pool->store));
        status = mtp_set_last_error(pool, "mtpool_destroy", mtp_recall_failure(&failure));
        if (pool->close_place)
            pool->close_place(pool->store.context);
    }
    unmap_pool(pool, NULL);
    return status;
}

mtpool_status mtpool_destroy(mtpool *pool)
{
    mtp_notice_fork();
    if (!pool)
        return mtp_refuse_pool(pool, __func__);
    if (pool->is_permanent)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT,
                        "%s: pool \"%s\" is process-wide, and cannot be destroyed", __func__,
                        pool->name);
    if (atomic_load(&pool->store.borrowers))
        return mtp_fail(MTPOOL_INVALID_ARGUMENT,
                        "%s: pool \"%s\" has private pools, or is the backup of sleeping ones; "
                        "destroy those first",
                        __func__, pool->name);
    MTP_POSTPONE_CANCELLATION();
    if (!pool->has_device || pool->is_lost_to_fork)
        return tear_down(pool);

    /* Stay inside the capture gate until the end, so that no capture begins while the pool
     * synchronizes and releases its memory. */
    struct mtp_gate *gate = mtp_store_capture_gate(&pool->store);
    bool synchronizes = mtp_release_waits_for_device(pool);
    if (synchronizes && !mtp_gate_try_enter(gate))
        return mtp_set_last_error(pool, __func__, mtp_refuse_during_capture());
    mtpool_status status =
        mtp_set_last_error(pool, __func__, mtp_queues_wait_for_device(&pool->queues, MTP_NEVER));
    if (status == MTPOOL_OK)
        status = tear_down(pool);
    if (synchronizes)
        mtp_gate_leave(gate);
    return status;
}
