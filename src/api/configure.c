/* Applying options, and the other settings of a live pool. */
#include "api/create.h"
#include "pool/census.h"
#include "supply/decay.h"
#include "supply/release.h"
#include "supply/request.h"

mtpool_status mtp_resolve_limit(mtpool *pool, struct mtp_options *options)
{
    uint64_t *limit = &options->values[MTP_LIMIT];
    if (options->limit_is_share) {
        if (!pool->store.backend.memory_info)
            return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                                  "a limit in percent needs a back end with memory_info");
        size_t available;
        size_t total;
        mtpool_status status = MTP_STORE_CALL(&pool->store, memory_info, &available, &total);
        if (status != MTPOOL_OK)
            return status;
        *limit = total / MTP_MILLION * *limit + total % MTP_MILLION * *limit / MTP_MILLION;
    }
    if (*limit < mtp_option(pool, MTP_RESERVE))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "the limit, %zu bytes, is below the reserve, %zu bytes",
                              (size_t)*limit, (size_t)mtp_option(pool, MTP_RESERVE));
    return MTPOOL_OK;
}

void mtp_adopt_options(mtpool *pool, const struct mtp_options *options)
{
    for (size_t option = 0; option < MTP_FIRST_FIXED_OPTION; option++)
        store_relaxed(&pool->options[option], options->values[option]);
    atomic_store(&pool->store.limit, options->values[MTP_LIMIT]);
    store_relaxed(&pool->caches.budget, options->values[MTP_CACHE]);
    mtp_tabulate_classes(pool);
}

/* The limit changes while nothing is being charged, so that no request fails on a limit that is
 * then refused, and none slips in above one that is accepted. */
static bool try_limit(struct mtp_store *store, size_t limit)
{
    mtp_gate_close_when_empty(&store->transit);
    bool fits = atomic_load(&store->charged) <= limit;
    if (fits)
        atomic_store(&store->limit, limit);
    mtp_gate_open(&store->transit);
    return fits;
}

static mtpool_status lower_limit(mtpool *pool, size_t limit)
{
    if (try_limit(&pool->store, limit))
        return MTPOOL_OK;
    mtpool_status status = mtp_trim(pool, 0);
    if (try_limit(&pool->store, limit))
        return MTPOOL_OK;
    if (status != MTPOOL_OK)
        return status;
    return mtp_note_cause(MTPOOL_LIMIT_EXCEEDED,
                          "the limit cannot be %zu bytes: even after a trim the pool holds %zu",
                          limit, load_relaxed(&pool->store.reserved));
}

static mtpool_status configure(mtpool *pool, const char *text)
{
    struct mtp_options options = {0};
    uint64_t *values = options.values;
    for (size_t option = 0; option < MTP_OPTION_COUNT; option++)
        values[option] = mtp_option(pool, (enum mtp_option)option);
    mtpool_status status = mtp_options_parse(text, MTP_LATER, &options);
    if (status == MTPOOL_OK)
        status = mtp_resolve_limit(pool, &options);
    if (status == MTPOOL_OK && values[MTP_LIMIT] < mtp_option(pool, MTP_LIMIT))
        status = lower_limit(pool, values[MTP_LIMIT]);
    if (status != MTPOOL_OK)
        return status;

    bool caches_shrink = values[MTP_CACHE] < mtp_option(pool, MTP_CACHE);
    bool decay_changes = values[MTP_DECAY] != mtp_option(pool, MTP_DECAY) ||
                         values[MTP_BACKGROUND] != mtp_option(pool, MTP_BACKGROUND);
    mtp_adopt_options(pool, &options);
    if (caches_shrink)
        mtp_reclaim(pool, MTP_ALL_CACHES);
    if (decay_changes)
        mtp_decay_restart(pool);
    return MTPOOL_OK;
}

mtpool_status mtpool_configure(mtpool *pool, const char *options)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    pthread_mutex_lock(&pool->control);
    status = configure(pool, options);
    pthread_mutex_unlock(&pool->control);
    return mtp_conclude(pool, __func__, status);
}

static mtpool_status read_hooks(const mtpool *pool, const mtpool_chunk_hooks *given,
                                mtpool_chunk_hooks *hooks)
{
    if (pool->is_virtual)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "chunk hooks need a pool made with virtual=off");
    mtpool_status status = mtp_read_struct(hooks, sizeof *hooks, given, "mtpool_chunk_hooks");
    if (status == MTPOOL_OK && (!hooks->add || !hooks->remove))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the hooks lack %s",
                              hooks->add ? "remove" : "add");
    return status;
}

mtpool_status mtpool_set_chunk_hooks(mtpool *pool, const mtpool_chunk_hooks *hooks, void *context)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    mtpool_chunk_hooks copy;
    if (hooks)
        status = read_hooks(pool, hooks, &copy);
    if (status == MTPOOL_OK) {
        pthread_mutex_lock(&pool->control);
        status = mtp_store_set_hooks(&pool->store, hooks ? &copy : NULL, context);
        pthread_mutex_unlock(&pool->control);
    }
    return mtp_conclude(pool, __func__, status);
}
