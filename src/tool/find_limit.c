/* A limit changes which chunks the pool takes, so a trace may fail under a higher limit than one
 * under which it completes. Bisection alone could stop at any such boundary. So the search first
 * raises the limit in steps until the trace completes, and then bisects the last step. */
#include "tool/find_limit.h"

#include "base/size_text.h"
#include "tool/command.h"

#include <stdio.h>

enum {
    CLIMBING_STEPS = 16 /* from the live bytes to the reserved ones */
};

static bool completes(const struct trace_source *source, struct subject_settings settings,
                      size_t limit)
{
    char activity[64];
    snprintf(activity, sizeof activity, "trying a limit of %s", mtp_size_text(limit).text);
    settings.limit = limit;
    struct pass pass;
    if (!pass_try_begin(&pass, source, &settings, activity))
        return false; /* such as a limit below `reserve` */
    pass_advance(&pass, UINT64_MAX);
    bool completed = pass.failed_line == 0;
    pass_end(&pass);
    return completed;
}

size_t find_limit(const struct trace_source *source, const struct subject_settings *settings,
                  size_t peak_live, size_t peak_reserved)
{
    if (peak_reserved == 0)
        return 0;
    size_t failing = peak_live > 0 ? peak_live - 1 : 0;
    size_t step = (peak_reserved - failing + CLIMBING_STEPS - 1) / CLIMBING_STEPS;
    while (!completes(source, *settings, failing + step)) {
        failing += step;
        if (failing / 4 > peak_reserved)
            give_up("the trace completes under no limit up to %s", mtp_size_text(failing).text);
        if (failing >= peak_reserved)
            step *= 2;
    }

    size_t passing = failing + step;
    while (passing - failing > 1) {
        size_t middle = failing + (passing - failing) / 2;
        *(completes(source, *settings, middle) ? &passing : &failing) = middle;
    }
    return passing;
}
