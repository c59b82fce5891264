/* Makes the names in a Prometheus report unique. Prometheus drops samples with identical labels,
 * and node_exporter drops the whole file. So when several pools of a place, or several accounts of
 * a pool, have names that print the same, all but the oldest become "NAME (2)", "NAME (3)" and so
 * on. A number is skipped if the result would equal a real name. */
#ifndef MTP_REPORT_NAMESAKES_H
#define MTP_REPORT_NAMESAKES_H

#include "report/snapshot.h"

/* Sets `namesake` to that number in every duplicate pool and account of the snapshot. Returns false
 * if host memory runs out. */
bool mtp_number_namesakes(const struct mtp_snapshot *snapshot);

struct mtp_label {
    char text[sizeof((mtpool *)NULL)->name + sizeof " (4294967295)"];
};

/* Returns the name with its number appended, or the plain name if `namesake` is 0. */
struct mtp_label mtp_unique_label(const char *name, unsigned namesake);

#endif
