/* A back end may draw on another pool, so this thread may be here from inside a neighbour's call to
 * its back end. It must not call that back end again, nor wait for anything: the others may be
 * waiting for it. */
#include "supply/neighbours.h"

#include "chunk/in_flight.h"
#include "pool/registry.h"
#include "stream/epoch.h"
#include "supply/reclaim.h"

#include <string.h>

static mtpool *next_neighbour(struct mtp_pool_cursor *cursor, const mtpool *own)
{
    mtpool *other;
    while ((other = mtp_registry_next(cursor)) &&
           (other == own || other->is_lost_to_fork || mtp_is_in_flight(&other->store)))
        continue;
    return other;
}

static mtp_deadline safe_deadline(mtp_deadline deadline)
{
    return mtp_is_in_flight(NULL) ? MTP_AT_ONCE : deadline;
}

static bool shares_place(const mtpool *a, const mtpool *b)
{
    return a->store.backend.alloc == b->store.backend.alloc && strcmp(a->place, b->place) == 0;
}

/* A limit is a pool's own, so others help only when the back end is out of memory. But a private
 * pool commits its pages under its parent's limit, without the parent's steps. */
static bool can_help(const mtpool *other, const mtpool *own, mtpool_status refusal)
{
    const mtpool *payer = own->lender && own->is_virtual ? own->lender : own;
    return other == payer || (refusal == MTPOOL_OUT_OF_MEMORY && shares_place(payer, other));
}

bool mtp_trim_neighbours(const struct mtp_request *request, mtpool_status refusal,
                         mtp_deadline deadline)
{
    bool found = false;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *other; (other = next_neighbour(&cursor, request->pool));) {
        if (can_help(other, request->pool, refusal) && mtp_request_may_release(request, other)) {
            mtp_trim(other, 0, mtp_request_may_wait(request, MTP_WAIT_DEVICE),
                     safe_deadline(deadline));
            found = true;
        }
    }
    return found;
}

void mtp_synchronize_other_devices(const struct mtp_request *request, mtp_deadline deadline)
{
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *other; (other = next_neighbour(&cursor, request->pool));)
        if (other->store.backend.synchronize)
            mtp_queues_wait_for_device(&other->queues, safe_deadline(deadline));
}
