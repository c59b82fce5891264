/* The recorder behind the option "trace=FILE". It runs inside malloc: it allocates from the kernel
 * alone, keeps errno and is no cancellation point. Trouble with the file ends the trace after a
 * whole line, and the program goes on. */
#ifndef MTP_RECORD_TRACE_H
#define MTP_RECORD_TRACE_H

#include <mtpool/mtpool.h>

struct mtp_trace;

/* "%p" in the path stands for the process id. On failure the cause is noted. */
mtpool_status mtp_trace_open(const char *path, struct mtp_trace **trace);

/* Record after allocating and before freeing, so that the order replays. Stream 0 is none. */
void mtp_trace_alloc(struct mtp_trace *trace, const void *block, size_t size, uint64_t stream);
void mtp_trace_free(struct mtp_trace *trace, const void *block, uint64_t stream);

/* No other call may run beside this one, or after it. */
void mtp_trace_close(struct mtp_trace *trace);

/* At exit: completes the file, and keeps it complete for whoever still records. */
void mtp_trace_finish(struct mtp_trace *trace);

/* In a forked child: records no more, and leaves the parent's file alone. */
void mtp_trace_forget(struct mtp_trace *trace);

#endif
