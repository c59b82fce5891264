/* Each run gets a separate block, so that the backup pool can use whatever chunks it already
 * has. */
#include "sleep/backup.h"

#include "api/alloc.h"
#include "base/cgroup.h"
#include "base/files.h"
#include "base/size_text.h"
#include "supply/reclaim.h"
#include "supply/request.h"

#include <stdlib.h>
#include <string.h>

/* Reads MemAvailable, which unlike sysinfo() includes the page cache that the kernel could drop.
 * Returns SIZE_MAX if it is unknown. */
static size_t available_on_host(void)
{
    static const char label[] = "MemAvailable:";
    char text[256];
    const char *line =
        mtp_read_text("/proc/meminfo", text, sizeof text) ? strstr(text, label) : NULL;
    return line ? strtoull(line + strlen(label), NULL, 10) << 10 : SIZE_MAX;
}

/* Pinning more memory than the host has does not fail, but makes the kernel kill a process. So the
 * room is checked first. */
static mtpool_status check_room_on_host(mtpool *backup, size_t needed, size_t idle)
{
    if (needed <= idle)
        return MTPOOL_OK;
    size_t in_cgroup = subtract_or_zero(mtp_cgroup_memory_limit(MTP_CGROUP_MAX),
                                        load_relaxed(&backup->store.reserved));
    size_t room = min_size(available_on_host(), in_cgroup);
    return needed - idle <= room
               ? MTPOOL_OK
               : mtp_note_cause(MTPOOL_OUT_OF_MEMORY,
                                "saving its blocks needs %s, and the host has room for %s",
                                mtp_size_text(needed).text, mtp_size_text(idle + room).text);
}

mtpool_status mtp_backup_take(struct mtp_plan *plan, mtpool *backup)
{
    /* The flag keeps the pressure callback from running while the sleeping pool is locked. */
    static const mtpool_request options = {.flags = MTP_SPECULATIVE};
    size_t needed = 0;
    MTP_FOR_EACH_RECORD(struct mtp_run, run, &plan->runs)
    needed += mtp_range_size(run->range);
    size_t idle = mtp_idle_bytes(backup, mtp_live_bytes(backup));
    mtpool_status status = check_room_on_host(backup, needed, idle);
    if (status != MTPOOL_OK)
        return status;

    MTP_FOR_EACH_RECORD(struct mtp_run, run, &plan->runs)
    {
        if ((run->copy = mtp_alloc_with_options(backup, mtp_range_size(run->range), &options)))
            continue;
        /* The failed attempt may have taken all the memory that can be pinned, so give that
         * back. */
        mtp_backup_free(plan, backup);
        if (!backup->store.is_private)
            mtp_trim(backup, idle, true, MTP_NEVER);
        return mtp_note_cause(mtpool_last_status(), "saving its blocks needs %s: %s",
                              mtp_size_text(needed).text, mtpool_last_error());
    }
    return MTPOOL_OK;
}

void mtp_backup_free(struct mtp_plan *plan, mtpool *backup)
{
    MTP_FOR_EACH_RECORD(struct mtp_run, run, &plan->runs)
    {
        mtpool_free_idle(backup, run->copy);
        run->copy = NULL;
    }
}
