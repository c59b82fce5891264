/* The file under a trace: whole lines only, and no signal or error for the program that is being
 * traced. One thread at a time may use it. */
#ifndef MTP_RECORD_TRACE_FILE_H
#define MTP_RECORD_TRACE_FILE_H

#include "base/files.h"

#include <mtpool/mtpool.h>

struct mtp_trace_file {
    struct mtp_fd fd; /* none once nothing more may be written */
    off_t length;
};

/* On failure the cause is noted. */
mtpool_status mtp_trace_file_open(struct mtp_trace_file *file, const char *pattern);

/* On failure the file ends with the last line that fitted, and takes no more. */
bool mtp_trace_file_append(struct mtp_trace_file *file, const char *lines, size_t length);

void mtp_trace_file_close(struct mtp_trace_file *file);

/* Closes a forked child's copy, and leaves the parent its lock. */
void mtp_trace_file_disown(struct mtp_trace_file *file);

#endif
