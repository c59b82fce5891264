#include "chunk/store.h"

void mtp_store_init(struct mtp_store *store, struct mtp_meta *meta, const mtpool_backend *backend,
                    void *context, size_t alignment)
{
    mtp_map_init(&store->map);
    store->backend = *backend;
    store->context = context;
    store->alignment = alignment;
    store->meta = meta;
    store->table.meta = meta;
    store_relaxed(&store->limit, SIZE_MAX);
    store_relaxed(&store->ceiling, SIZE_MAX);
}

mtpool_status mtp_store_check(const char *call, mtpool_status status)
{
    if (status != MTPOOL_OK && !*mtp_cause())
        mtp_note_cause(status, "the back end's %s answered %s", call, mtpool_status_name(status));
    return mtp_valid_status(status);
}

void mtp_store_after_fork(struct mtp_store *store)
{
    store->threads_in_flight = (struct mtp_grace){0};
    store->chunk_gate = (struct mtp_gate){0};
    store_relaxed(&store->changes.watchers, 0);
    store_relaxed(&store->ceiling, load_relaxed(&store->limit));
    store_relaxed(&store->is_changing_limit, false);
    store_relaxed(&store->charged, load_relaxed(&store->reserved));
    mtp_counter_after_fork(&store->map.handed_out);
}

size_t mtp_store_capacity(struct mtp_store *store)
{
    size_t available;
    size_t total = load_relaxed(&store->capacity);
    if (!total && store->backend.memory_info &&
        MTP_STORE_CALL(store, memory_info, &available, &total) == MTPOOL_OK)
        store_relaxed(&store->capacity, total);
    total = load_relaxed(&store->capacity);
    return total ? total : SIZE_MAX;
}

mtpool_status mtp_store_synchronize(struct mtp_store *store)
{
    if (!store->backend.synchronize)
        return MTPOOL_OK;
    add_relaxed(&store->synchronizations, 1);
    return MTP_STORE_CALL(store, synchronize);
}
