/* The file that a trace is written to. It only ever contains whole lines, and a failed write raises
 * no signal in the traced program. Only one thread at a time may use it. */
#ifndef MTP_RECORD_TRACE_FILE_H
#define MTP_RECORD_TRACE_FILE_H

#include "base/files.h"

#include <mtpool/mtpool.h>

struct mtp_trace_file {
    struct mtp_fd fd; /* zeroed once nothing more may be written */
    off_t length;
};

/* Opens the file and empties it. "%p" in `pattern` stands for the process id. On failure the cause
 * is noted. */
mtpool_status mtp_trace_file_open(struct mtp_trace_file *file, const char *pattern);

/* Appends whole lines. On failure it cuts the file after the last complete line, closes it and
 * returns false. */
bool mtp_trace_file_append(struct mtp_trace_file *file, const char *lines, size_t length);

void mtp_trace_file_close(struct mtp_trace_file *file);

/* Closes the fd in the child of a fork, without releasing the parent's lock. */
void mtp_trace_file_disown(struct mtp_trace_file *file);

#endif
