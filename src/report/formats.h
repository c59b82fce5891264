/* The three forms of a report. */
#ifndef MTP_REPORT_FORMATS_H
#define MTP_REPORT_FORMATS_H

#include "report/output.h"
#include "report/snapshot.h"

/* As mtpool_report(). On failure the cause is noted. */
mtpool_status mtp_report(struct mtp_selection pools, mtpool_format format, mtpool_write_fn *write,
                         void *context);

void mtp_report_text(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_json(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_prometheus(struct mtp_output *out, const struct mtp_snapshot *snapshot);

#endif
