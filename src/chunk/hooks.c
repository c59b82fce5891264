#include "chunk/hooks.h"

#include "chunk/in_flight.h"

void mtp_hooks_announce(struct mtp_store *store, uintptr_t base, size_t size, bool is_backed)
{
    mtpool_backing_fn *on_backing = load_acquire(&store->on_backing);
    if (!on_backing)
        return;
    MTP_POSTPONE_CANCELLATION();
    on_backing(store->backing_context, (void *)base, size, is_backed);
}

mtpool_status mtp_hooks_register(struct mtp_store *store, struct mtp_chunk *chunk)
{
    if (!store->hooks.add)
        return MTPOOL_OK;
    MTP_POSTPONE_CANCELLATION();
    void *cookie = NULL;
    mtpool_status status =
        store->hooks.add(store->hooks_context, (void *)chunk->base, chunk->size, &cookie);
    if (status != MTPOOL_OK) {
        mtp_note_cause(status, "the chunk hook refused %zu bytes at %p with %s", chunk->size,
                       (void *)chunk->base, mtpool_status_name(status));
        return mtp_valid_status(status);
    }
    store_release(&chunk->cookie, cookie); /* pairs with the load in describe() */
    return MTPOOL_OK;
}

void mtp_hooks_unregister(struct mtp_store *store, struct mtp_chunk *chunk)
{
    MTP_POSTPONE_CANCELLATION();
    if (store->hooks.remove)
        store->hooks.remove(store->hooks_context, (void *)chunk->base, chunk->size,
                            atomic_exchange(&chunk->cookie, NULL));
}

/* Unregisters the chunks that precede `stop` in the table, or all of them if it is NULL, and
 * removes the hooks. */
static void unregister_before(struct mtp_store *store, const struct mtp_chunk *stop)
{
    struct mtp_table_cursor cursor = mtp_table_begin(&store->table);
    for (struct mtp_chunk *chunk; (chunk = mtp_table_next(&cursor)) != stop;)
        mtp_hooks_unregister(store, chunk);
    store->hooks = (mtpool_chunk_hooks){0};
}

static mtpool_status register_all(struct mtp_store *store, const mtpool_chunk_hooks *hooks,
                                  void *context)
{
    if (store->hooks.add)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "the pool already has chunk hooks; set NULL first to remove them");
    store->hooks = *hooks;
    store->hooks_context = context;
    struct mtp_table_cursor cursor = mtp_table_begin(&store->table);
    for (struct mtp_chunk *chunk; (chunk = mtp_table_next(&cursor));) {
        mtpool_status status = mtp_hooks_register(store, chunk);
        if (status != MTPOOL_OK) {
            unregister_before(store, chunk);
            return status;
        }
    }
    return MTPOOL_OK;
}

mtpool_status mtp_store_set_hooks(struct mtp_store *store, const mtpool_chunk_hooks *hooks,
                                  void *context)
{
    mtpool_status status = MTPOOL_OK;
    /* A hook may allocate from another pool. Being in flight keeps that pool from trimming this
     * pool, which would deadlock on the closed gate. */
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(store, &in_flight);
    mtp_gate_close(&store->chunk_gate);
    if (hooks)
        status = register_all(store, hooks, context);
    else
        unregister_before(store, NULL);
    mtp_gate_open(&store->chunk_gate);
    mtp_in_flight_end(&in_flight);
    return status;
}
