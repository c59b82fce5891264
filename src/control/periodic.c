#include "control/periodic.h"

#include "control/report_file.h"
#include "profile/pprof.h"

#define SHORTEST_INTERVAL (10 * MTP_MILLISECOND)

/* Saves a file if its interval has passed, or if `*saved_at` is 0. Returns the nanoseconds until
 * the file is next due. */
static uint64_t save_if_due(mtpool *pool, void (*save)(mtpool *pool), enum mtp_option option,
                            uint64_t *saved_at)
{
    uint64_t interval = max_size(mtp_option(pool, option), SHORTEST_INTERVAL);
    uint64_t now = mtp_os_coarse_time();
    if (!*saved_at || now - *saved_at >= interval) {
        *saved_at = now;
        save(pool);
    }
    return interval - (now - *saved_at);
}

uint64_t mtp_save_due_files(void)
{
    uint64_t wait = MTP_NO_TIMEOUT;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next_of(&cursor, mtp_select_pool(NULL)));) {
        if (load_relaxed(&pool->report_file))
            wait = min_size(wait, save_if_due(pool, mtp_report_file_save, MTP_REPORT_INTERVAL,
                                              &pool->reported_at));
        if (!load_relaxed(&pool->profile_file))
            continue;
        /* The first profile waits for a whole interval. Otherwise a server that is restarted after
         * a kill would at once replace the evidence with an empty heap. */
        if (!pool->profiled_at)
            pool->profiled_at = mtp_os_coarse_time();
        wait = min_size(
            wait, save_if_due(pool, mtp_profile_save, MTP_PROFILE_INTERVAL, &pool->profiled_at));
    }
    return wait;
}
