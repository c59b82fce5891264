#include "chunk/transit.h"

#include "base/assert.h"
#include "base/process.h"

static MTP_THREAD_LOCAL struct mtp_transit *innermost;

void mtp_transit_begin(struct mtp_store *store, struct mtp_transit *transit)
{
    *transit = (struct mtp_transit){store, innermost, mtp_grace_enter(&store->transits),
                                    mtp_process_generation()};
    innermost = transit;
}

void mtp_transit_end(struct mtp_transit *transit)
{
    MTP_ASSERT(innermost == transit);
    innermost = transit->outer;
    /* If a back end has forked, the child's count has begun afresh. */
    if (transit->generation == mtp_process_generation())
        mtp_grace_leave(&transit->store->transits, transit->side);
}

bool mtp_is_in_transit(const struct mtp_store *store)
{
    const struct mtp_transit *transit = innermost;
    while (transit && store && transit->store != store)
        transit = transit->outer;
    return transit != NULL;
}
