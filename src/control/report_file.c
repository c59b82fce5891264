#include "control/report_file.h"

#include "record/destination.h"
#include "report/formats.h"

struct contents {
    const struct mtp_destination *file;
    bool includes_pools_without_file; /* whether the file also lists the pools that have no file */
};

static bool has_file(const mtpool *pool, const void *unused)
{
    (void)unused;
    return load_relaxed(&pool->report_file) != NULL;
}

static const struct mtp_selection reporting_pools = {has_file, NULL};

static bool belongs(const mtpool *pool, const void *key)
{
    const struct contents *contents = key;
    const struct mtp_destination *file = load_acquire(&pool->report_file);
    return file ? mtp_destinations_are_equal(file, contents->file)
                : contents->includes_pools_without_file;
}

static bool print_contents(const void *contents, mtpool_write_fn *write, void *context)
{
    char path[MTP_DESTINATION_PATH_SIZE];
    mtp_destination_path(((const struct contents *)contents)->file, path);
    return mtp_report_for_file((struct mtp_selection){belongs, contents}, path, write, context) ==
           MTPOOL_OK;
}

void mtp_report_file_save(mtpool *pool)
{
    struct contents contents = {.file = load_acquire(&pool->report_file)};
    if (!contents.file || pool->is_lost_to_fork)
        return;
    struct mtp_pool_cursor cursor = {0};
    mtpool *oldest = mtp_registry_next_of(&cursor, reporting_pools);
    contents.includes_pools_without_file = oldest && belongs(oldest, &contents);
    mtp_registry_unpin(&cursor);
    mtp_destination_write(contents.file, "", print_contents, &contents);
}
