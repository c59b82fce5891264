#include "supply/background.h"

#include "base/daemon.h"
#include "base/doorbell.h"
#include "base/tuning.h"
#include "cache/thread.h"

#include <pthread.h>

enum state {
    ABSENT,
    RUNNING,
    IMPOSSIBLE /* it could not be started, or the process is exiting */
};

static _Atomic uint32_t state;

static bool switch_state(uint32_t from, uint32_t to)
{
    return compare_swap(&state, &from, to);
}

/* Whoever rang in between saw the thread running, and started no other. */
static bool may_leave(uint32_t rings)
{
    return !switch_state(RUNNING, ABSENT) || mtp_doorbell_rings() == rings ||
           !switch_state(ABSENT, RUNNING);
}

static void *run(void *chore)
{
    pthread_setname_np(pthread_self(), "mtpool-decay");
    uint32_t changes = mtp_threads_changes();
    for (uint64_t changed_at = mtp_os_coarse_time(); mtp_background_is_running();) {
        uint32_t rings = mtp_doorbell_rings();
        mtp_threads_verify_count();
        uint64_t now = mtp_os_coarse_time();
        if (changes != mtp_threads_changes()) {
            changes = mtp_threads_changes();
            changed_at = now;
        }
        uint64_t sleep = ((mtp_chore *)chore)(now - changed_at);
        if (!sleep && may_leave(rings))
            break;
        /* While threads come and go, each would otherwise pay for waking this one. */
        if (now - changed_at < MTP_CALM_BEFORE_PARTING)
            mtp_os_nap(min_size(sleep, MTP_CALM_BEFORE_PARTING / 2));
        else
            mtp_doorbell_listen(rings, sleep);
    }
    return NULL;
}

void mtp_background_start(mtp_chore *chore)
{
    if (switch_state(ABSENT, RUNNING) && mtp_start_daemon(run, (void *)chore) != 0)
        mtp_background_stop();
}

bool mtp_background_is_running(void)
{
    return atomic_load(&state) == RUNNING;
}

bool mtp_background_can_start(void)
{
    return atomic_load(&state) == ABSENT;
}

void mtp_background_after_fork(void)
{
    store_relaxed(&state, ABSENT);
}

void mtp_background_stop(void)
{
    atomic_store(&state, IMPOSSIBLE);
    mtp_doorbell_ring();
}
