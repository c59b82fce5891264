/* The option "report", which writes Prometheus text to a file for node_exporter's textfile
 * collector.
 *
 * The collector rejects a series that appears in two files, so each pool must be in only one. A
 * file lists the pools that name it. A pool without the option is included in the file of the
 * oldest pool that has it. */
#ifndef MTP_CONTROL_REPORT_FILE_H
#define MTP_CONTROL_REPORT_FILE_H

#include "pool/pool.h"

/* Rewrites the pool's report file now, if the pool has one. */
void mtp_report_file_save(mtpool *pool);

#endif
