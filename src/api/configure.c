/* Applying options, and the other public calls that control a live pool. */
#include "api/configure.h"

#include "api/arguments.h"
#include "api/observers.h"
#include "base/cgroup.h"
#include "base/tuning.h"
#include "chunk/hooks.h"
#include "pool/classes.h"
#include "supply/collect.h"
#include "supply/decay.h"
#include "supply/demand.h"
#include "supply/graph_pool.h"
#include "supply/limit.h"
#include "supply/pressure.h"
#include "supply/reclaim.h"
#include "supply/release.h"

/* Finds the amount of memory that 100% stands for. On the host, the cgroup's limit caps it. */
static mtpool_status find_whole(mtpool *pool, enum mtp_option option, size_t *whole)
{
    if (!pool->store.backend.memory_info)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "a limit in percent needs a back end with memory_info");
    size_t available;
    mtpool_status status = MTP_STORE_CALL(&pool->store, memory_info, &available, whole);
    if (status == MTPOOL_OK && pool->is_on_host)
        *whole = min_size(*whole, mtp_cgroup_memory_limit(
                                      option == MTP_SOFT_LIMIT ? MTP_CGROUP_HIGH : MTP_CGROUP_MAX));
    return status;
}

mtpool_status mtp_resolve_limits(mtpool *pool, struct mtp_options *options)
{
    for (uint32_t shares = options->shares; shares; shares &= shares - 1) {
        enum mtp_option option = (enum mtp_option)lowest_bit(shares);
        size_t whole = 0;
        mtpool_status status = find_whole(pool, option, &whole);
        if (status != MTPOOL_OK)
            return status;
        uint64_t *value = &options->values[option];
        /* The value is in millionths. Multiplying in two parts avoids an overflow. */
        *value = whole / MTP_MILLION * *value + whole % MTP_MILLION * *value / MTP_MILLION;
    }
    return mtp_options_check_limit(options->values[MTP_LIMIT], mtp_option(pool, MTP_RESERVE));
}

/* Returns the most that a thread may cache. Under a limit this is a small share of the limit,
 * because the cache of a stalled thread cannot be reclaimed, and its blocks fragment the heap. */
static size_t cache_budget(const struct mtp_options *options)
{
    return min_size(
        options->values[MTP_CACHE],
        max_size(options->values[MTP_LIMIT] / MTP_BUDGETS_PER_LIMIT, MTP_LEAST_LIMITED_BUDGET));
}

void mtp_adopt_options(mtpool *pool, const struct mtp_options *options)
{
    for (size_t option = 0; option < MTP_FIRST_FIXED_OPTION; option++)
        store_relaxed(&pool->options[option], options->values[option]);
    store_relaxed(&pool->caches.budget, cache_budget(options));
    mtp_tabulate_classes(pool);
}

const struct mtp_pool_calls mtp_public_calls = {.configure = mtpool_configure, .trim = mtpool_trim};

/* Needs the pool's `configuring` lock. Every step that can fail comes before the first change, so
 * that either all options apply or none does. */
static mtpool_status configure(mtpool *pool, const char *text)
{
    struct mtp_options options = {0};
    uint64_t *values = options.values;
    for (size_t option = 0; option < MTP_OPTION_COUNT; option++)
        values[option] = mtp_option(pool, (enum mtp_option)option);
    mtpool_status status = mtp_options_parse(text, MTP_AFTER_CREATION, &options);
    if (status == MTPOOL_OK)
        status = mtp_resolve_limits(pool, &options);
    struct mtp_observers observers = {0};
    if (status == MTPOOL_OK)
        status = mtp_observers_prepare(pool, &options, &mtp_public_calls, false, &observers);
    if (status == MTPOOL_OK && values[MTP_LIMIT] != mtp_option(pool, MTP_LIMIT))
        status = mtp_set_limit(pool, values[MTP_LIMIT]);
    if (status != MTPOOL_OK) {
        mtp_observers_drop(&observers);
        return status;
    }

    bool caches_shrink = cache_budget(&options) < load_relaxed(&pool->caches.budget);
    bool decay_changes = values[MTP_DECAY] != mtp_option(pool, MTP_DECAY) ||
                         values[MTP_BACKGROUND] != mtp_option(pool, MTP_BACKGROUND);
    mtp_adopt_options(pool, &options);
    mtp_observers_adopt(pool, &observers);
    if (options.given & mtp_option_bit(MTP_SOFT_LIMIT))
        mtp_demand_apply_soft_limit(pool);
    if (caches_shrink) {
        struct mtp_watch watch = mtp_watch_changes(pool, MTP_NEVER);
        mtp_collect_all(&watch);
        mtp_unwatch_changes(&watch);
    }
    if (decay_changes)
        mtp_decay_restart(pool);
    if (decay_changes || mtp_decay_is_on(pool))
        mtp_decay_update_thread();
    return MTPOOL_OK;
}

mtpool_status mtpool_configure(mtpool *pool, const char *options)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    MTP_POSTPONE_CANCELLATION();
    pthread_mutex_lock(&pool->configuring);
    status = configure(pool, options);
    pthread_mutex_unlock(&pool->configuring);
    return mtp_set_last_error(pool, __func__, status);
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
    return mtp_set_last_error(pool, __func__, status);
}

mtpool_status mtpool_on_pressure(mtpool *pool, mtpool_pressure_fn *callback, void *context)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status == MTPOOL_OK)
        mtp_set_pressure_callback(pool, callback, context);
    return status;
}

mtpool_status mtpool_trim(mtpool *pool, size_t keep)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    mtp_domain_assert_sound(&pool->domain);
    mtp_graphs_release_destroyed(&pool->queues);
    status = mtp_set_last_error(pool, __func__, mtp_trim(pool, keep, true, MTP_NEVER));
    mtp_table_reclaim(&pool->store.table);
    mtp_domain_assert_sound(&pool->domain);
    return status;
}

static mtpool_status trim_chunk(mtpool *pool, uintptr_t base, size_t size)
{
    size_t found = 0;
    const struct mtp_release release = {.chunk = {base, base + size}, .found = &found};
    bool may_be_chunk =
        !pool->is_virtual && base && base + size > base && (base | size) % pool->alignment == 0;
    mtpool_status status = may_be_chunk ? mtp_release(pool, release) : MTPOOL_OK;
    if (status != MTPOOL_OK || found)
        return status;
    return mtp_note_cause(MTPOOL_BAD_POINTER, "no free chunk of %zu bytes starts at %p", size,
                          (void *)base);
}

mtpool_status mtpool_trim_chunk(mtpool *pool, void *base, size_t size)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    return mtp_set_last_error(pool, __func__, trim_chunk(pool, (uintptr_t)base, size));
}
