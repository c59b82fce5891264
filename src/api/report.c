/* The calls that write reports and profiles. */
#include "api/arguments.h"
#include "api/private.h"
#include "profile/pprof.h"
#include "profile/samples.h"
#include "report/formats.h"
#include "report/records.h"

#include <mtpool/profile.h>

static mtpool_status check(const mtpool *pool, mtpool_write_fn *write, const char *call)
{
    mtp_notice_fork();
    if (!write)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: write is NULL", call);
    return pool && pool->is_lost_to_fork ? mtp_refuse_pool(pool, call) : MTPOOL_OK;
}

mtpool_status mtpool_report(mtpool *pool, mtpool_format format, mtpool_write_fn *write,
                            void *context)
{
    mtpool_status status = check(pool, write, __func__);
    if (status == MTPOOL_OK && (status = mtp_report(mtp_select_pool(pool), format, write, context)))
        mtp_fail(status, "%s: %s", __func__, mtp_cause());
    return status;
}

static mtpool_status check_profile_flags(uint64_t flags)
{
    const uint64_t formats = MTPOOL_PROFILE_PROTOBUF | MTPOOL_PROFILE_JEMALLOC;
    uint64_t unknown = flags & ~(formats | MTPOOL_PROFILE_PEAK);
    if (unknown)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "unknown flags %#zx", (size_t)unknown);
    return (flags & formats) == formats
               ? mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the flags name two formats")
               : MTPOOL_OK;
}

/* Prints the profile into a buffer. Printing pins pools and opens a file, so the caller's `write`
 * function, which could do anything, runs only afterwards. */
static mtpool_status print_profile(mtpool *pool, uint64_t flags, struct mtp_records *text)
{
    MTP_POSTPONE_CANCELLATION();
    mtpool_status status =
        mtp_profile_print(mtp_select_pool(pool), flags, mtp_records_add_text, text);
    return text->is_incomplete
               ? mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for the profile")
               : status;
}

static mtpool_status write_profile(mtpool *pool, uint64_t flags, mtpool_write_fn *write,
                                   void *context, const char *call)
{
    mtpool_status status = check(pool, write, call);
    if (status != MTPOOL_OK)
        return status;
    struct mtp_records text = {.record_size = 1};
    if ((status = check_profile_flags(flags)) == MTPOOL_OK &&
        (status = print_profile(pool, flags, &text)) == MTPOOL_OK)
        write(context, text.items, text.count);
    else
        mtp_fail(status, "%s: %s", call, mtp_cause());
    mtp_records_destroy(&text);
    return status;
}

mtpool_status mtpool_write_profile(mtpool *pool, mtpool_write_fn *write, void *context)
{
    return write_profile(pool, 0, write, context, __func__);
}

mtpool_status mtpool_write_profile_with(mtpool *pool, uint64_t flags, mtpool_write_fn *write,
                                        void *context)
{
    return write_profile(pool, flags, write, context, __func__);
}

void mtpool_private_reset_profile(mtpool *pool)
{
    mtp_samples_reset(pool);
}
