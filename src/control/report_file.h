/* The option "report": Prometheus text in a file, for node_exporter's textfile collector.
 *
 * The collector refuses a series that is in two files. So a file has the pools that name it, and
 * the oldest such pool's file also has all those that name none. */
#ifndef MTP_CONTROL_REPORT_FILE_H
#define MTP_CONTROL_REPORT_FILE_H

#include "pool/pool.h"

/* Now, if the pool has one. */
void mtp_report_file_save(mtpool *pool);

#endif
