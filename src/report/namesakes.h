/* Prometheus drops samples that have the same labels, and node_exporter the whole file. So of the
 * pools of a place, or the accounts of a pool, whose names print the same, all but the oldest are
 * called "NAME (2)" and so on. A number is passed over if that is another's real name. */
#ifndef MTP_REPORT_NAMESAKES_H
#define MTP_REPORT_NAMESAKES_H

#include "report/snapshot.h"

/* Sets every `namesake`. False for lack of host memory. */
bool mtp_number_namesakes(const struct mtp_snapshot *snapshot);

struct mtp_label {
    char text[sizeof((mtpool *)NULL)->name + sizeof " (4294967295)"];
};

struct mtp_label mtp_label_of(const char *name, unsigned namesake);

#endif
