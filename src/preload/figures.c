/* glibc's calls for looking at the heap and trimming it. */
#include "preload/heap.h"

#include <limits.h>
#include <malloc.h>
#include <stdio.h>

static mtpool_stats current_stats(void)
{
    mtpool_stats stats = {0};
    mtpool_get_stats(mtp_malloc_pool(), &stats, sizeof stats);
    return stats;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's is reserved */
MTP_EXPORT int malloc_trim(size_t keep)
{
    mtpool *pool = mtp_malloc_pool();
    if (!pool)
        return 0;
    uint64_t frees = load_relaxed(&pool->store.frees);
    mtpool_trim(pool, keep);
    return load_relaxed(&pool->store.frees) != frees;
}

MTP_EXPORT struct mallinfo2 mallinfo2(void)
{
    mtpool_stats stats = current_stats();
    return (struct mallinfo2){
        .arena = stats.reserved,
        .ordblks = stats.free_blocks,
        .fsmblks = stats.cached,
        .uordblks = stats.allocated,
        .fordblks = subtract_or_zero(stats.reserved, stats.allocated),
        .keepcost = stats.free,
    };
}

static int capped(size_t value)
{
    return (int)min_size(value, INT_MAX);
}

MTP_EXPORT struct mallinfo mallinfo(void)
{
    struct mallinfo2 wide = mallinfo2();
    return (struct mallinfo){
        .arena = capped(wide.arena),
        .ordblks = capped(wide.ordblks),
        .fsmblks = capped(wide.fsmblks),
        .uordblks = capped(wide.uordblks),
        .fordblks = capped(wide.fordblks),
        .keepcost = capped(wide.keepcost),
    };
}

static void write_to_file(void *file, const char *text, size_t length)
{
    fwrite(text, 1, length, file);
}

MTP_EXPORT void malloc_stats(void)
{
    mtpool_report(mtp_malloc_pool(), MTPOOL_FORMAT_TEXT, write_to_file, stderr);
}
