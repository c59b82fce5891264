/* The calls that write reports and profiles. */
#include "api/arguments.h"
#include "profile/pprof.h"
#include "report/formats.h"
#include "report/records.h"

#include <mtpool/profile.h>

static mtpool_status check(const mtpool *pool, mtpool_write_fn *write, const char *call)
{
    mtp_notice_fork();
    if (!write)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: write is NULL", call);
    return pool && pool->is_forked_away ? mtp_refuse_pool(pool, call) : MTPOOL_OK;
}

mtpool_status mtpool_report(mtpool *pool, mtpool_format format, mtpool_write_fn *write,
                            void *context)
{
    mtpool_status status = check(pool, write, __func__);
    if (status == MTPOOL_OK && (status = mtp_report(mtp_select_pool(pool), format, write, context)))
        mtp_fail(status, "%s: %s", __func__, mtp_cause());
    return status;
}

/* Printing a profile pins pools and opens a file, so the caller's function gets the text
 * afterwards.
 */
static mtpool_status print_profile(mtpool *pool, struct mtp_records *text)
{
    MTP_POSTPONE_CANCELLATION();
    mtpool_status status = mtp_profile_print(mtp_select_pool(pool), mtp_records_add_text, text);
    return text->is_incomplete
               ? mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for the profile")
               : status;
}

mtpool_status mtpool_write_profile(mtpool *pool, mtpool_write_fn *write, void *context)
{
    mtpool_status status = check(pool, write, __func__);
    if (status != MTPOOL_OK)
        return status;
    struct mtp_records text = {.record_size = 1};
    if ((status = print_profile(pool, &text)) == MTPOOL_OK)
        write(context, text.items, text.count);
    else
        mtp_fail(status, "%s: %s", __func__, mtp_cause());
    mtp_records_destroy(&text);
    return status;
}
