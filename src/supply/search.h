/* One request's search for memory, and the steps that it can take. steps.c puts them in order. */
#ifndef MTP_SUPPLY_SEARCH_H
#define MTP_SUPPLY_SEARCH_H

#include "supply/reclaim.h"
#include "supply/request.h"

/* All zeroes as a step begins. */
struct mtp_running_step {
    unsigned round;
    unsigned beginnings;
    bool may_release;
};

struct mtp_search {
    struct mtp_request *request;
    struct mtp_running_step running;
    bool has_tidied;

    /* The back end's or the limit's latest refusal; and any other failure, which explains more. */
    struct mtp_first_failure refusal;
    struct mtp_first_failure trouble;

    /* Once the pool has run out. */
    unsigned pass;
    mtp_deadline deadline; /* the watch has this pass's slice of it */
    struct mtp_watch watch;
    uint64_t traffic_when_tried;
    bool needs_fence; /* for blocks that it recalled from a drain */
    uint64_t last_awaited_epoch;
    mtp_deadline end_of_polling;
};

enum mtp_outcome {
    MTP_NO_CHANGE,
    MTP_TRY,          /* the request is worth trying again */
    MTP_TRY_AND_GO_ON /* and if that fails, the step has more to do */
};

/* ---- Before the pool grows. None waits for another thread beyond a short bound. ---- */

enum mtp_outcome mtp_step_fence_streams(struct mtp_search *search);
enum mtp_outcome mtp_step_tidy(struct mtp_search *search);
enum mtp_outcome mtp_step_poll_briefly(struct mtp_search *search);
enum mtp_outcome mtp_step_clear_backlog(struct mtp_search *search);
enum mtp_outcome mtp_step_make_way(struct mtp_search *search);

/* ---- Once it has run out ---- */

/* With the transits that were under way as the period began, and with any change of the limit. */
bool mtp_threads_are_done(struct mtp_store *store, struct mtp_grace_period *period);

enum mtp_outcome mtp_step_empty_caches(struct mtp_search *search);
enum mtp_outcome mtp_step_await_threads(struct mtp_search *search);
enum mtp_outcome mtp_step_release_at_no_cost(struct mtp_search *search);
enum mtp_outcome mtp_step_await_fences(struct mtp_search *search);
enum mtp_outcome mtp_step_await_device(struct mtp_search *search);
enum mtp_outcome mtp_step_release_from_device(struct mtp_search *search);
enum mtp_outcome mtp_step_trim_neighbours(struct mtp_search *search);
enum mtp_outcome mtp_step_await_other_devices(struct mtp_search *search);
enum mtp_outcome mtp_step_await_takers(struct mtp_search *search);

#endif
