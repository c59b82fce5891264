#include "chunk/in_flight.h"

#include "base/assert.h"
#include "base/process.h"

static MTP_THREAD_LOCAL struct mtp_in_flight *innermost;

void mtp_in_flight_begin(struct mtp_store *store, struct mtp_in_flight *in_flight)
{
    *in_flight = (struct mtp_in_flight){
        store, innermost, mtp_grace_enter(&store->threads_in_flight), mtp_process_generation()};
    innermost = in_flight;
}

void mtp_in_flight_end(struct mtp_in_flight *in_flight)
{
    MTP_ASSERT(innermost == in_flight);
    innermost = in_flight->outer;
    /* If a back end has forked inside the section, the child's counts have been reset and no longer
     * include this thread. */
    if (in_flight->generation == mtp_process_generation())
        mtp_grace_leave(&in_flight->store->threads_in_flight, in_flight->side);
}

bool mtp_is_in_flight(const struct mtp_store *store)
{
    const struct mtp_in_flight *in_flight = innermost;
    while (in_flight && store && in_flight->store != store)
        in_flight = in_flight->outer;
    return in_flight != NULL;
}
