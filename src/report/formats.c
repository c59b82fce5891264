#include "report/formats.h"

#include "report/namesakes.h"

static const struct {
    enum mtp_detail detail;
    void (*print)(struct mtp_output *out, const struct mtp_snapshot *snapshot);
} formats[] = {
    [MTPOOL_FORMAT_TEXT] = {MTP_DETAIL_USERS, mtp_report_text},
    [MTPOOL_FORMAT_JSON] = {MTP_DETAIL_MAP, mtp_report_json},
    [MTPOOL_FORMAT_PROMETHEUS] = {MTP_DETAIL_STATS, mtp_report_prometheus},
};

static mtpool_status refuse_for_memory(void)
{
    return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for the report");
}

static mtpool_status report(struct mtp_selection pools, mtpool_format format, const char *file,
                            mtpool_write_fn *write, void *context)
{
    if ((size_t)format >= countof(formats))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "unknown format %d", (int)format);
    struct mtp_snapshot snapshot;
    if (!mtp_snapshot_take_of(&snapshot, pools, formats[format].detail))
        return refuse_for_memory();
    snapshot.file = file;
    bool is_ready = format != MTPOOL_FORMAT_PROMETHEUS || mtp_number_namesakes(&snapshot);
    if (is_ready) {
        struct mtp_output out = {.write = write, .context = context};
        formats[format].print(&out, &snapshot);
        mtp_output_flush(&out);
    }
    mtp_snapshot_destroy(&snapshot);
    return is_ready ? MTPOOL_OK : refuse_for_memory();
}

mtpool_status mtp_report(struct mtp_selection pools, mtpool_format format, mtpool_write_fn *write,
                         void *context)
{
    return report(pools, format, NULL, write, context);
}

mtpool_status mtp_report_for_file(struct mtp_selection pools, const char *path,
                                  mtpool_write_fn *write, void *context)
{
    return report(pools, MTPOOL_FORMAT_PROMETHEUS, path, write, context);
}
