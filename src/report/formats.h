/* The three forms of a report. */
#ifndef MTP_REPORT_FORMATS_H
#define MTP_REPORT_FORMATS_H

#include "report/output.h"
#include "report/snapshot.h"

/* As mtpool_report(). On failure the cause is noted. */
mtpool_status mtp_report(struct mtp_selection pools, mtpool_format format, mtpool_write_fn *write,
                         void *context);

/* The Prometheus report, with `path` in the label "file" of every sample. node_exporter merges the
 * files of all processes and drops repeated series. A process id would not keep them apart: each
 * container has the same ones, and a restart would begin new series. */
mtpool_status mtp_report_for_file(struct mtp_selection pools, const char *path,
                                  mtpool_write_fn *write, void *context);

void mtp_report_text(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_json(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_prometheus(struct mtp_output *out, const struct mtp_snapshot *snapshot);

#endif
