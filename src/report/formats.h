/* The three forms of a report. */
#ifndef MTP_REPORT_FORMATS_H
#define MTP_REPORT_FORMATS_H

#include "report/output.h"
#include "report/snapshot.h"

void mtp_report_text(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_json(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_prometheus(struct mtp_output *out, const struct mtp_snapshot *snapshot);

#endif
