#include "checks.h"

#include <stdbool.h>

void check_status(const char *file, int line, const char *call, mtpool_status status,
                  mtpool_status wanted)
{
    if (status != wanted)
        tap_fail(file, line, "%s: %s, not %s (last error: %s)", call, mtpool_status_name(status),
                 mtpool_status_name(wanted), mtpool_last_error());
}

void check_cause(const char *file, int line, const char *call, const void *result,
                 mtpool_status wanted, const char *words)
{
    if (result)
        tap_fail(file, line, "%s succeeded", call);
    check_status(file, line, call, mtpool_last_status(), wanted);
    if (!*mtpool_last_error())
        tap_fail(file, line, "%s left no message", call);
    tap_check_text(file, line, mtpool_last_error(), words);
}

void *check_pointer(const char *file, int line, const char *call, void *result)
{
    if (!result)
        tap_fail(file, line, "%s: %s", call, mtpool_last_error());
    return result;
}

mtpool_stats stats_of(mtpool *pool)
{
    mtpool_stats stats;
    CHECK_OK(mtpool_get_stats(pool, &stats, sizeof stats));
    return stats;
}

static bool bytes_add_up(const mtpool_stats *stats)
{
    const size_t parts[] = {stats->allocated, stats->cached, stats->pending, stats->free,
                            stats->unusable};
    size_t rest = stats->reserved + stats->asleep;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (__builtin_sub_overflow(rest, parts[i], &rest))
            return false;
    return rest == 0 && stats->reserved <= stats->peak_reserved && stats->reserved <= stats->limit;
}

static bool holes_add_up(const mtpool_stats *stats)
{
    if (!stats->free_blocks)
        return !stats->free && !stats->smallest_free && !stats->largest_free;
    return stats->smallest_free && stats->free_blocks * stats->smallest_free <= stats->free &&
           stats->free <= stats->free_blocks * stats->largest_free &&
           stats->largest_free <= stats->free;
}

mtpool_stats check_stats_at_rest(const char *file, int line, mtpool *pool)
{
    mtpool_stats stats = stats_of(pool);
    if (!bytes_add_up(&stats) || !holes_add_up(&stats))
        tap_fail(file, line,
                 "figures disagree: reserved %zu (peak %zu, limit %zu), allocated %zu, cached %zu, "
                 "pending %zu, unusable %zu, free %zu in %zu blocks of %zu to %zu",
                 stats.reserved, stats.peak_reserved, stats.limit, stats.allocated, stats.cached,
                 stats.pending, stats.unusable, stats.free, stats.free_blocks, stats.smallest_free,
                 stats.largest_free);
    return stats;
}
