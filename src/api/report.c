/* The call that writes reports. */
#include "api/arguments.h"
#include "report/formats.h"

static const struct {
    enum mtp_detail detail;
    void (*print)(struct mtp_output *out, const struct mtp_snapshot *snapshot);
} formats[] = {
    [MTPOOL_FORMAT_TEXT] = {MTP_DETAIL_USERS, mtp_report_text},
    [MTPOOL_FORMAT_JSON] = {MTP_DETAIL_MAP, mtp_report_json},
    [MTPOOL_FORMAT_PROMETHEUS] = {MTP_DETAIL_FIGURES, mtp_report_prometheus},
};

mtpool_status mtpool_report(mtpool *pool, mtpool_format format, mtpool_write_fn *write,
                            void *context)
{
    mtp_notice_fork();
    if (!write)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: write is NULL", __func__);
    if ((size_t)format >= countof(formats))
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: unknown format %d", __func__, (int)format);
    if (pool && pool->is_forked_away)
        return mtp_refuse_pool(pool, __func__);

    struct mtp_snapshot snapshot;
    if (!mtp_snapshot_take(&snapshot, pool, formats[format].detail))
        return mtp_fail(MTPOOL_OUT_OF_MEMORY, "%s: no host memory for the report", __func__);
    struct mtp_output out = {.write = write, .context = context};
    formats[format].print(&out, &snapshot);
    mtp_output_flush(&out);
    mtp_snapshot_destroy(&snapshot);
    return MTPOOL_OK;
}
