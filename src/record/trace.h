/* Records allocations and frees for the option "trace=FILE". This code runs inside malloc, so it
 * gets memory only from the kernel, preserves errno and is not a cancellation point. If writing
 * fails, the trace ends after a whole line and the program continues. */
#ifndef MTP_RECORD_TRACE_H
#define MTP_RECORD_TRACE_H

#include <mtpool/mtpool.h>

struct mtp_trace;

/* Starts a trace. "%p" in the path stands for the process id. On failure the cause is noted. */
mtpool_status mtp_trace_open(const char *path, struct mtp_trace **trace);

/* Record an allocation after making it, and a free before making it, so that the trace can be
 * replayed in order. `stream` is 0 for no stream. */
void mtp_trace_alloc(struct mtp_trace *trace, const void *block, size_t size, uint64_t stream);
void mtp_trace_free(struct mtp_trace *trace, const void *block, uint64_t stream);

/* Writes the remaining events and frees the trace. No other call may run during or after this
 * one. */
void mtp_trace_close(struct mtp_trace *trace);

/* Called at exit. It writes the pending events, and makes threads that still record write each
 * further event at once. */
void mtp_trace_finish(struct mtp_trace *trace);

/* Called in the child of a fork. It stops recording, without changing the parent's file. */
void mtp_trace_forget(struct mtp_trace *trace);

#endif
