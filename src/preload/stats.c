/* glibc's functions for inspecting, trimming and tuning the heap. */
#include "preload/glibc.h"
#include "preload/heap.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

static mtpool_stats current_stats(void)
{
    mtpool_stats stats = {0};
    mtpool_get_stats(mtp_malloc_pool(), &stats, sizeof stats);
    return stats;
}

/* Counts the times that the pool has returned memory to the kernel. */
static uint64_t times_given_back(void)
{
    return load_relaxed(&mtp_malloc_supply.pool.store.frees) +
           load_relaxed(&mtp_malloc_supply.pool.store.purges);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names */

MTP_EXPORT int malloc_trim(size_t keep)
{
    mtpool *pool = mtp_malloc_pool();
    if (!pool)
        return 0;
    uint64_t before = times_given_back();
    mtpool_trim(pool, keep);
    return times_given_back() != before;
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

/* Writes the totals of glibc's XML document, as for a single heap with no mmap()ed blocks. */
MTP_EXPORT int malloc_info(int options, FILE *file)
{
    if (options) {
        errno = EINVAL;
        return -1;
    }
    mtpool_stats stats = current_stats();
    int written =
        fprintf(file,
                "<malloc version=\"1\">\n"
                "<total type=\"fast\" count=\"0\" size=\"%zu\"/>\n"
                "<total type=\"rest\" count=\"%zu\" size=\"%zu\"/>\n"
                "<total type=\"mmap\" count=\"0\" size=\"0\"/>\n"
                "<system type=\"current\" size=\"%zu\"/>\n"
                "<system type=\"max\" size=\"%zu\"/>\n"
                "</malloc>\n",
                stats.cached, stats.free_blocks, stats.free, stats.reserved, stats.peak_reserved);
    return written < 0 ? -1 : 0;
}

/* Turns the release of free pages off or on. Turning it on again restores the pool's earlier value
 * of the option `decay`. */
static bool keep_pages(mtpool *pool, bool keeps)
{
    static _Atomic uint64_t usual_decay;
    if (atomic_exchange(&pool->keeps_pages, keeps) == keeps)
        return true;
    char option[sizeof "decay=18446744073709551615ns"] = "decay=never";
    if (keeps)
        atomic_store(&usual_decay, mtp_option(pool, MTP_DECAY));
    else if (atomic_load(&usual_decay) != MTP_NO_BOUND)
        snprintf(option, sizeof option, "decay=%" PRIu64 "ns", atomic_load(&usual_decay));
    return mtpool_configure(pool, option) == MTPOOL_OK;
}

/* Programs turn trimming off by setting M_TRIM_THRESHOLD to -1 or to a huge value. The other
 * parameters apply only to glibc's heap. They are accepted and ignored, because glibc accepts
 * parameters that it does not know, and some programs exit if one is refused. */
MTP_EXPORT int mallopt(int parameter, int value)
{
    mtpool *pool = mtp_malloc_pool();
    return parameter != M_TRIM_THRESHOLD ||
           (pool && keep_pages(pool, value < 0 || value >= 1 << 30));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
