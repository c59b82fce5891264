/* Creating and destroying pools. */
#include "api/create.h"

#include "backend/host.h"
#include "base/os.h"
#include "pool/attachment.h"
#include "pool/registry.h"
#include "record/trace.h"
#include "stream/epoch.h"
#include "supply/decay.h"
#include "supply/request.h"

#include <stdio.h>
#include <string.h>

__attribute__((used)) static const char *const keep_hooks = &mtp_process_hooks;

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
    bool has_dense_heap =
        pool->is_host_memory && pool->is_virtual && values[MTP_HUGE_PAGES] && !values[MTP_RESERVE];
    pool->heap_count = has_dense_heap ? 2 : 1;
    for (size_t option = MTP_FIRST_FIXED_OPTION; option < MTP_OPTION_COUNT; option++)
        store_relaxed(&pool->options[option], values[option]);
    pthread_mutex_init(&pool->control, NULL);

    mtp_store_init(&pool->store, &pool->meta, &backend, place->context, pool->alignment);
    MTP_IF_WATCHED(pool->is_host_memory && pool->slot != MTP_SLOT_MALLOC,
                   pool->store.red_zone = mtp_watch_begin(pool) ? MTP_RED_ZONE : 0);
    pool->slabs.heap = &pool->heaps[pool->heap_count - 1];
    pool->slabs.map = &pool->store.map;
    pool->slabs.meta = &pool->meta;
    /* A block's state also holds its stream. */
    pool->slabs.tracked = values[MTP_CHECK] || pool->has_device;
    mtp_lanes_init(&pool->lanes, &pool->store, &pool->heaps[0], &pool->slabs);
    pool->caches.slabs = &pool->slabs;
    /* Writing to a large buffer takes far longer than finding it in the heap, and one that sits in
     * a cache is resident. */
    pool->caches.largest_block =
        pool->slot == MTP_SLOT_MALLOC ? MTP_MAX_CACHED / 4 : MTP_MAX_CACHED;
    pool->caches.mode = *options->trace || pool->store.red_zone ? MTP_KEY_TRACED
                        : pool->slabs.tracked                   ? MTP_KEY_TRACKED
                                                                : MTP_KEY_UNTRACKED;
    for (size_t i = 0; i < pool->heap_count; i++)
        if (!mtp_heap_init(&pool->heaps[i], &pool->meta, pool->alignment))
            return false;
    return true;
}

static mtpool_status start(mtpool *pool, struct mtp_options options)
{
    mtpool_status status = mtp_resolve_limit(pool, &options);
    if (status != MTPOOL_OK)
        return status;
    mtp_adopt_options(pool, &options);
    if (options.values[MTP_RESERVE])
        status = mtp_take_reserve(pool, options.values[MTP_RESERVE]);
    if (status == MTPOOL_OK && *options.trace)
        status = mtp_trace_open(options.trace, &pool->trace);
    if (status == MTPOOL_OK && !mtp_registry_add(pool))
        status = mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for metadata");
    if (status == MTPOOL_OK)
        mtp_decay_restart(pool);
    return status;
}

static void unmap_pool(mtpool *pool)
{
    MTP_IF_WATCHED(pool->store.red_zone, mtp_watch_end(pool));
    if (pool->trace)
        mtp_trace_close(pool->trace);
    mtp_meta_destroy(&pool->meta);
    if (pool->slot == MTP_SLOT_MALLOC)
        memset(pool, 0, sizeof *pool);
    else
        mtp_os_unmap(pool, sizeof *pool);
}

static mtpool_status create(const struct mtp_place *place, const struct mtp_options *options,
                            mtpool *room, bool is_host_memory, mtpool **created)
{
    mtpool *pool = room ? room : mtp_os_map(sizeof *pool);
    if (!pool)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for metadata");
    pool->slot = room ? MTP_SLOT_MALLOC : MTP_SLOT_POOL;
    pool->is_host_memory = is_host_memory;
    pool->close_place = place->close;
    mtpool_status status =
        assemble(pool, place, options) ? start(pool, *options) : MTPOOL_OUT_OF_MEMORY;
    if (status == MTPOOL_OK) {
        *created = pool;
        return status;
    }
    char cause[MTP_CAUSE_SIZE];
    snprintf(cause, sizeof cause, "%s", mtp_cause());
    mtp_store_release_all(&pool->store); /* nothing has been handed out, so no work can touch it */
    unmap_pool(pool);
    return mtp_note_cause(status, "%s", cause);
}

struct mtp_options mtp_options_of_place(const struct mtp_place_id *id)
{
    struct mtp_options options = mtp_default_options;
    mtp_options_parse(id->kind->default_options, MTP_AT_CREATION, &options);
    return options;
}

mtpool_status mtp_pool_create_at(const struct mtp_place_id *id, const struct mtp_options *options,
                                 mtpool *room, mtpool **pool)
{
    const struct mtp_place_wishes wishes = {.virtual_memory =
                                                options->values[MTP_VIRTUAL] == MTP_ON,
                                            .peers = options->values[MTP_PEERS]};
    struct mtp_place place = {0};
    mtpool_status status = id->kind->open(id->device, &wishes, &place);
    if (status != MTPOOL_OK)
        return status;
    place.backend.name = id->name;
    status = create(&place, options, room, id->kind == &mtp_host_kind, pool);
    if (status != MTPOOL_OK && place.close)
        place.close(place.context);
    return status;
}

mtpool *mtpool_create(const char *place, const char *options)
{
    mtpool *pool = NULL;
    struct mtp_place_id id;
    mtpool_status status = mtp_place_resolve(place, &id);
    if (status == MTPOOL_OK) {
        struct mtp_options parsed = mtp_options_of_place(&id);
        status = mtp_options_parse(options, MTP_AT_CREATION, &parsed);
        if (status == MTPOOL_OK)
            status = mtp_pool_create_at(&id, &parsed, NULL, &pool);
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
        status = create(&place, &parsed, NULL, false, &pool);
    if (status != MTPOOL_OK)
        mtp_fail(status, "%s: %s", __func__, mtp_cause());
    return pool;
}

/* ---- Destroying ---- */

static mtpool_status take_apart(mtpool *pool)
{
    mtp_registry_remove(pool);
    mtp_caches_unbind(&pool->caches);
    mtp_pool_end_attachments(pool);
    mtpool_status status = MTPOOL_OK;
    if (!pool->is_forked_away) {
        mtp_lanes_destroy_fences(&pool->lanes);
        status = mtp_conclude(pool, "mtpool_destroy", mtp_store_release_all(&pool->store));
        if (pool->close_place)
            pool->close_place(pool->store.context);
    }
    unmap_pool(pool);
    return status;
}

mtpool_status mtpool_destroy(mtpool *pool)
{
    if (!pool)
        return mtp_refuse_pool(pool, __func__);
    if (pool->is_permanent)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT,
                        "%s: pool \"%s\" is process-wide, and cannot be destroyed", __func__,
                        pool->name);
    if (!pool->has_device || pool->is_forked_away)
        return take_apart(pool);

    bool synchronizes = pool->store.backend.synchronize != NULL;
    if (synchronizes && !mtp_gate_try_enter(&mtp_capture_gate))
        return mtp_conclude(pool, __func__, mtp_refuse_during_capture());
    mtpool_status status =
        mtp_conclude(pool, __func__, mtp_lanes_wait_for_device(&pool->lanes, true));
    if (status == MTPOOL_OK)
        status = take_apart(pool);
    if (synchronizes)
        mtp_gate_leave(&mtp_capture_gate);
    return status;
}
