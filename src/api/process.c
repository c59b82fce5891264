#include "api/process.h"

#include "api/observers.h"
#include "api/private.h"
#include "backend/driver.h"
#include "base/cancellation.h"
#include "base/daemon.h"
#include "base/os.h"
#include "cache/fork.h"
#include "control/service.h"
#include "pool/registry.h"
#include "pool/sampling.h"
#include "profile/unwind.h"
#include "record/trace.h"
#include "supply/salvage.h"
#include "supply/state.h"

#include <errno.h>
#include <unistd.h>

struct mtp_lock mtp_first_use_lock;

/* Repairs a pool in the child of a fork. A device pool cannot be used there, and is marked as
 * lost. */
static void recover_pool(mtpool *pool)
{
    bool needs_salvage = mtp_needs_salvage(pool);
    pthread_mutex_init(&pool->configuring, NULL);
    pthread_mutex_init(&pool->control, NULL);
    pool->queues.gate_closings = 0; /* the child's gates are all open */
    mtp_store_after_fork(&pool->store);
    mtp_supply_after_fork(mtp_supply_of(pool));
    if (pool->trace)
        mtp_trace_forget(pool->trace);
    if (pool->has_device) {
        pool->is_lost_to_fork = true;
        mtp_caches_close_after_fork(&pool->caches);
    }
    MTP_FOR_EACH_HEAP (heap, &pool->domain)
        mtp_heap_after_fork(heap);
    mtp_domain_end_quarantine(&pool->domain);
    mtp_exchange_after_fork(&pool->domain.slabs);
    if (needs_salvage)
        mtp_salvage(pool);
}

/* Resets every lock and state that a thread of the parent may have held at the fork. */
static void recover_in_child(void)
{
    mtp_first_use_lock = (struct mtp_lock){0};
    mtp_capture_gates_after_fork();
    mtp_drivers_after_fork();
    mtp_registry_after_fork();
    mtp_threads_after_fork();
    mtp_caches_after_fork();
    mtp_readers_after_fork();
    mtp_unwinder_after_fork();
    mtp_sampler_after_fork();
    mtp_services_after_fork();
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));)
        recover_pool(pool);
    mtp_decay_after_fork();
}

void mtp_get_process_ready(void)
{
    int saved_errno = errno;
    MTP_POSTPONE_CANCELLATION();
    mtp_process_get_ready(mtp_daemons_prepare, recover_in_child);
    /* The thread that forked is the child's main thread, and only that thread can tell which caches
     * are its own. If another thread gets here first and no fork handler runs, the inherited caches
     * keep their old owners. */
    if (mtp_os_thread_id() == getpid())
        mtp_threads_keep_only_self();
    errno = saved_errno;
}

/* The fork handler. Unlike the lazy recovery in mtp_notice_fork(), it may start threads. */
static void in_child_of_fork(void)
{
    int saved_errno = errno;
    MTP_POSTPONE_CANCELLATION();
    mtp_get_process_ready();
    mtp_services_resume();
    mtp_decay_resume_after_fork();
    errno = saved_errno;
}

/* Runs early, because registering for membarrier is cheap while the process has only one thread. */
__attribute__((constructor(101))) static void on_load(void)
{
    int saved_errno = errno;
    mtp_notice_fork();
    mtp_topology_prepare();
    mtp_os_address_space_limit();
    mtp_os_prepare_barrier();
    pthread_atfork(NULL, NULL, in_child_of_fork);
    errno = saved_errno;
}

__attribute__((destructor(101))) static void on_exit_or_unload(void)
{
    MTP_POSTPONE_CANCELLATION();
    mtp_notice_fork();
    mtp_decay_stop();
    mtp_services_stop();
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));) {
        if (pool->trace)
            mtp_trace_finish(pool->trace);
        mtp_observers_finish(pool);
    }
}

bool mtpool_private_owns_its_memory(void)
{
    return mtp_process_owns_its_memory();
}

const char *mtpool_version(void)
{
    return PACKAGE_VERSION;
}
