/* Runs one thread while another is stopped at a race point. */
#ifndef TESTS_RIVAL_H
#define TESTS_RIVAL_H

#include "hooks.h"
#include "support/tap.h"
#include "support/threads.h"

/* Starts `first`, which calls race_points_stop_self_after(), and once it has stopped, `rival`. The
 * rival may be right to wait for the first thread, so that thread is resumed after `milliseconds`
 * at the latest. Returns false if the first thread ended before it came to its race point. */
static inline bool run_beside_stopped_thread(thread_body *first, thread_body *rival, void *context,
                                             unsigned milliseconds)
{
    struct sleeper *first_thread = sleeper_start(first, context);
    CHECK_EVENTUALLY(race_points_have_stopped_a_thread() || sleeper_is_asleep(first_thread));
    bool stopped = race_points_have_stopped_a_thread();
    struct sleeper *rival_thread = sleeper_start(rival, context);
    for (unsigned waited = 0; waited < milliseconds && !sleeper_is_asleep(rival_thread); waited++)
        sleep_ms(1);
    race_points_resume();
    sleeper_join(first_thread);
    sleeper_join(rival_thread);
    return stopped;
}

#endif
