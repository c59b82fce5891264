/* A back end may allocate from another pool, so a thread can get here from inside another pool's
 * call to its back end. The thread must then skip that pool, to avoid re-entering its back end. It
 * must not wait for other threads either, since they may be waiting for it. */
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

/* Each pool has its own limit, so trimming other pools helps only when the back end is out of
 * memory. The exception is a virtual private pool, which commits pages under its parent's limit
 * without running the parent's steps. Trimming the parent can make room for it. */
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
