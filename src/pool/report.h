/* The three forms of a report. */
#ifndef MTP_POOL_REPORT_H
#define MTP_POOL_REPORT_H

#include "pool/report_output.h"
#include "pool/report_snapshot.h"

void mtp_report_text(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_json(struct mtp_output *out, const struct mtp_snapshot *snapshot);
void mtp_report_prometheus(struct mtp_output *out, const struct mtp_snapshot *snapshot);

#endif
