/* Loading, forking and exiting. */
#include "api/create.h"
#include "base/os.h"
#include "pool/registry.h"
#include "record/trace.h"
#include "supply/decay.h"

#include <errno.h>

/* Device pools do not live on in the child, so they need no care. */
static void for_each_host_heap(void (*action)(struct mtp_heap *heap))
{
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));)
        for (size_t i = 0; !pool->has_device && i < pool->heap_count; i++)
            action(&pool->heaps[i]);
}

static void before_fork(void)
{
    for_each_host_heap(mtp_heap_before_fork);
}

static void after_fork_in_parent(void)
{
    for_each_host_heap(mtp_heap_after_fork_in_parent);
}

static void forget_vanished_threads(mtpool *pool)
{
    pthread_mutex_init(&pool->control, NULL);
    store_relaxed(&pool->store.transit.inside, 0);
    store_relaxed(&pool->store.transit.closers, 0);
    store_relaxed(&pool->caches.starving, 0);
    mtp_table_after_fork(&pool->store.table);
    if (pool->trace)
        mtp_trace_forget(pool->trace);
    if (pool->has_device) {
        pool->is_forked_away = true;
        store_relaxed(&pool->largest_simple, 0);
        mtp_caches_unbind(&pool->caches);
    }
}

static void after_fork_in_child(void)
{
    mtp_registry_after_fork();
    mtp_permanent_pools_after_fork();
    mtp_threads_after_fork();
    store_relaxed(&mtp_capture_gate.inside, 0);
    store_relaxed(&mtp_capture_gate.closers, 0);
    for_each_host_heap(mtp_heap_after_fork_in_child);
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));)
        forget_vanished_threads(pool);
    mtp_decay_after_fork();
}

/* Early, so that other handlers run outside ours and may allocate. */
__attribute__((constructor(101))) static void on_load(void)
{
    int saved_errno = errno;
    mtp_os_prepare_barrier();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    errno = saved_errno;
}

__attribute__((destructor(101))) static void on_exit_or_unload(void)
{
    mtp_decay_stop();
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));)
        if (pool->trace)
            mtp_trace_finish(pool->trace);
}

/* Every program that makes a pool refers to this, which keeps the file in a static link. */
const char mtp_process_hooks;

const char *mtpool_version(void)
{
    return PACKAGE_VERSION;
}
