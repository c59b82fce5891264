/* mtpool_report(). */
#include "pool/census.h"
#include "pool/registry.h"
#include "pool/report_output.h"
#include "pool/size_text.h"

#include <string.h>

/* A copy, so that the caller's function runs with no pool pinned. */
struct snapshot {
    char name[sizeof((mtpool *)NULL)->name];
    char place[MTP_NAME_SIZE];
    mtpool_stats stats;
};

static struct snapshot snapshot_of(mtpool *pool)
{
    struct snapshot snapshot = {.stats = mtp_take_census(pool)};
    memcpy(snapshot.name, pool->name, sizeof snapshot.name);
    memcpy(snapshot.place, pool->place, sizeof snapshot.place);
    return snapshot;
}

static void print_text(struct mtp_output *out, const struct snapshot *snapshot)
{
    const mtpool_stats *stats = &snapshot->stats;
    const struct {
        const char *name;
        size_t bytes;
    } rows[] = {{"reserved", stats->reserved}, {"allocated", stats->allocated},
                {"cached", stats->cached},     {"pending", stats->pending},
                {"free", stats->free},         {"unusable", stats->unusable}};
    mtp_print(out, "pool ");
    mtp_print_quoted(out, snapshot->name, MTPOOL_FORMAT_TEXT);
    mtp_print(out, " on %s\n", snapshot->place);
    for (size_t i = 0; i < countof(rows); i++)
        mtp_print(out, "  %-10s %10s\n", rows[i].name, mtp_size_text(rows[i].bytes).text);
}

mtpool_status mtpool_report(mtpool *pool, mtpool_format format, mtpool_write_fn *write,
                            void *context)
{
    if (!write)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: write is NULL", __func__);
    if (format != MTPOOL_FORMAT_TEXT)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: unknown format %d", __func__, (int)format);
    if (pool && pool->is_forked_away)
        return mtp_refuse_pool(pool, __func__);
    struct mtp_output out = {.write = write, .context = context};
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *next; (next = mtp_registry_next(&cursor));) {
        if ((pool && next != pool) || next->is_forked_away)
            continue;
        struct snapshot snapshot = snapshot_of(next);
        mtp_registry_unpin(&cursor);
        print_text(&out, &snapshot);
    }
    mtp_output_flush(&out);
    return MTPOOL_OK;
}
