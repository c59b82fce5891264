/* One request's search for memory, and the six steps that it can take. steps.c says when. */
#ifndef MTP_SUPPLY_SEARCH_H
#define MTP_SUPPLY_SEARCH_H

#include "supply/collect.h"
#include "supply/request.h"

struct mtp_search {
    struct mtp_request *request;
    bool has_scavenged;

    /* The failure to report: the latest refusal, or the first failure of any other kind, which
     * explains more and ends the search. */
    struct mtp_first_failure failure;
    bool has_trouble;
    mtpool_status refusal; /* the back end's or the limit's latest */

    /* Once the pool has run out. */
    unsigned pass;
    mtp_deadline deadline; /* the watch has this pass's slice of it */
    struct mtp_watch watch;
    uint64_t changes_when_tried;
};

/* Each is true once it has a result in the request. The first three wait for no other thread beyond
 * a short bound, and the rest are for a pool that has run out. */
bool mtp_step_search(struct mtp_search *search);
bool mtp_step_collect(struct mtp_search *search);
bool mtp_step_grow(struct mtp_search *search);
bool mtp_step_flush(struct mtp_search *search);
bool mtp_step_release(struct mtp_search *search);
bool mtp_step_other_pools(struct mtp_search *search);

/* With the transits that were under way as the period began, and with any change of the limit. */
bool mtp_threads_are_done(struct mtp_store *store, struct mtp_grace_period *period);

#endif
