/* Locks and grace periods, with the other threads' steps played in order. */
#include "base/wait.h"
#include "support/tap.h"

#include <pthread.h>
#include <unistd.h>

static void a_grace_period_waits_for_earlier_sections_alone(void)
{
    for (unsigned phase = 0; phase < 2; phase++) {
        struct mtp_grace grace = {.phase = phase};
        unsigned early = mtp_grace_enter(&grace);
        struct mtp_grace_period period = mtp_grace_begin(&grace);
        CHECK(!mtp_grace_is_over(&grace, &period));
        unsigned late = mtp_grace_enter(&grace);
        CHECK(!mtp_grace_is_over(&grace, &period));
        mtp_grace_leave(&grace, early);
        CHECK(mtp_grace_is_over(&grace, &period));
        CHECK(!mtp_grace_await(&grace, MTP_AT_ONCE));
        mtp_grace_leave(&grace, late);
        CHECK(mtp_grace_await(&grace, MTP_AT_ONCE));
    }
}

/* Whenever the slow waiter looks, the quick ones have let both sides fill again. */
static void a_waiter_is_not_starved_by_others(void)
{
    struct mtp_grace grace = {0};
    unsigned inside = mtp_grace_enter(&grace);
    struct mtp_grace_period slow = mtp_grace_begin(&grace);
    for (int turn = 0;; turn++) {
        CHECK(!mtp_grace_await(&grace, MTP_AT_ONCE));
        unsigned next = mtp_grace_enter(&grace);
        if (mtp_grace_is_over(&grace, &slow)) {
            CHECK_GE(turn, 1);
            return;
        }
        CHECK_LE(turn, 3);
        mtp_grace_leave(&grace, inside);
        inside = next;
    }
}

enum {
    CROWD = 8
};

static struct mtp_lock lock;
static _Atomic unsigned arrivals;
static _Atomic unsigned turns_taken;

static void *work_or_share(void *unused)
{
    arrivals++;
    if (mtp_lock_or_share(&lock, MTP_NEVER)) {
        turns_taken++;
        mtp_unlock(&lock);
    }
    return unused;
}

static void a_turn_that_began_earlier_is_not_shared(void)
{
    pthread_t threads[CROWD];
    CHECK(mtp_try_lock(&lock));
    CHECK(!mtp_try_lock(&lock));
    CHECK(!mtp_lock_until(&lock, mtp_deadline_in(1000000)));
    for (size_t i = 0; i < CROWD; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, work_or_share, NULL), 0);
    while (arrivals < CROWD)
        usleep(1000);
    usleep(20000);
    CHECK_EQ(turns_taken, 0);
    mtp_unlock(&lock);
    for (size_t i = 0; i < CROWD; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    CHECK_GE(turns_taken, 1);
    CHECK(mtp_lock_or_share(&lock, MTP_AT_ONCE));
}

TAP_MAIN(TAP_CASE(a_grace_period_waits_for_earlier_sections_alone),
         TAP_CASE(a_waiter_is_not_starved_by_others),
         TAP_CASE(a_turn_that_began_earlier_is_not_shared))
