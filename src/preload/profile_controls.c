#include "preload/profile_controls.h"

#include "api/private.h"
#include "preload/heap.h"

#include <mtpool/profile.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define PREFIX "jeprof" /* jemalloc's default */

static mtpool *const pool = &mtp_malloc_supply.pool;

static bool is_enabled(void)
{
    return load_relaxed(&pool->samples) != NULL;
}

int mtp_prof_read_enabled(struct mtp_control_call *call)
{
    call->output = is_enabled();
    return 0;
}

int mtp_prof_read_prefix(struct mtp_control_call *call)
{
    call->output = (uintptr_t)PREFIX;
    return 0;
}

int mtp_prof_read_lg_sample(struct mtp_control_call *call)
{
    call->output = highest_bit(mtp_option(pool, MTP_SAMPLE));
    return 0;
}

/* Unlike jemalloc, this can start sampling in a process that was started without profiling. */
int mtp_prof_use_active(struct mtp_control_call *call)
{
    call->output = mtp_option(pool, MTP_PROFILE) == MTP_ON;
    if (!call->has_input || (call->input != 0) == call->output)
        return 0;
    return mtpool_configure(pool, call->input ? "profile=on" : "profile=paused") == MTPOOL_OK
               ? 0
               : EAGAIN;
}

int mtp_prof_reset(struct mtp_control_call *call)
{
    if (!is_enabled())
        return ENOENT;
    if (call->has_input) {
        char option[32];
        snprintf(option, sizeof option, "sample=%" PRIu64,
                 UINT64_C(1) << min_size(call->input, highest_bit(MTP_LARGEST_UNIT)));
        if (mtpool_configure(pool, option) != MTPOOL_OK)
            return EAGAIN;
    }
    mtpool_private_reset_profile(pool);
    return 0;
}

struct dump {
    const char *path;
    bool is_written;
};

/* This is called once, with the whole profile. A service often creates the file first, and reads
 * the profile back through the descriptor that it has kept open. Replacing the file by a rename
 * would break that, so it is written in place. */
static void write_dump(void *context, const char *text, size_t length)
{
    struct dump *dump = context;
    FILE *file = fopen(dump->path, "we");
    if (!file)
        return;
    bool is_whole = fwrite(text, 1, length, file) == length;
    dump->is_written = fclose(file) == 0 && is_whole;
}

int mtp_prof_dump(struct mtp_control_call *call)
{
    static _Atomic unsigned unnamed_dumps;
    if (!is_enabled())
        return ENOENT;
    struct dump dump = {.path = (const char *)call->input};
    char name[64];
    if (!dump.path) {
        unsigned number = add_relaxed(&unnamed_dumps, 1);
        snprintf(name, sizeof name, PREFIX ".%d.%u.m%u.heap", (int)getpid(), number, number);
        dump.path = name;
    }
    mtpool_write_profile_with(pool, MTPOOL_PROFILE_JEMALLOC, write_dump, &dump);
    return dump.is_written ? 0 : EFAULT;
}
