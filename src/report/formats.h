/* Writing a report in one of its three formats. */
#ifndef MTP_REPORT_FORMATS_H
#define MTP_REPORT_FORMATS_H

#include "report/output.h"
#include "report/snapshot.h"

/* Like mtpool_report(), for a selection of pools. A failure notes its cause. */
mtpool_status mtp_report(struct mtp_selection pools, mtpool_format format, mtpool_write_fn *write,
                         void *context);

/* Writes the Prometheus report with `path` as the label "file" of every sample. node_exporter
 * merges the files of all processes and drops duplicate series, so each file needs a distinct
 * label. A process id would not do: containers reuse the same ids, and every restart would begin
 * new series. */
mtpool_status mtp_report_for_file(struct mtp_selection pools, const char *path,
                                  mtpool_write_fn *write, void *context);

/* These print a snapshot that has been taken with enough detail for the format. */
void mtp_report_text(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_json(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_prometheus(struct mtp_output *out, const struct mtp_snapshot *snapshot);

#endif
