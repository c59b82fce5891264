/* The state of one request's search for memory, and the six steps that the search can take.
 * request.h summarizes the steps, and steps.c decides when they run. */
#ifndef MTP_SUPPLY_SEARCH_H
#define MTP_SUPPLY_SEARCH_H

#include "supply/collect.h"
#include "supply/request.h"

struct mtp_search {
    struct mtp_request *request;
    bool has_scavenged; /* the collect step has taken spare blocks from the caches */

    /* The failure to report. It is the latest shortage, unless there has been an error of another
     * kind, such as a driver's. The first such error explains more, so it is kept and ends the
     * search. */
    struct mtp_first_failure failure;
    bool has_error;        /* `failure` is not a mere shortage */
    mtpool_status refusal; /* the latest shortage, from the back end or the limit */

    /* The remaining members are used only once the pool has run out. */
    unsigned pass;         /* counts from 0 */
    mtp_deadline deadline; /* of the whole request; `watch` has that of the current pass */
    struct mtp_watch watch;
    uint64_t changes_when_tried; /* the change counter at the start of the latest attempt */
};

/* Each step returns true once it has put a result in the request. The first three wait for other
 * threads only briefly. The last three are for a pool that has run out, and need `watch`. */
bool mtp_step_search(struct mtp_search *search);
bool mtp_step_collect(struct mtp_search *search);
bool mtp_step_grow(struct mtp_search *search);
bool mtp_step_flush(struct mtp_search *search);
bool mtp_step_release(struct mtp_search *search);
bool mtp_step_other_pools(struct mtp_search *search);

/* Whether every thread that was in flight when `period` began has finished, and no change of the
 * limit is under way. */
bool mtp_threads_are_done(struct mtp_store *store, struct mtp_grace_period *period);

#endif
