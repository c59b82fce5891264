/* The report of a bug in the use of a guarded block. */
#ifndef MTP_PROFILE_GUARD_REPORT_H
#define MTP_PROFILE_GUARD_REPORT_H

#include "base/compiler.h"

#include <sys/types.h>

enum {
    MTP_GUARD_FRAMES = 32
};

/* The thread and the call stack of an allocation, a free or a fault. */
struct mtp_guard_event {
    pid_t thread;
    uint32_t depth;
    uintptr_t frames[MTP_GUARD_FRAMES]; /* return addresses */
};

struct mtp_guarded_block {
    uintptr_t address;
    size_t size;
    struct mtp_guard_event allocation;
    struct mtp_guard_event release; /* its thread is 0 while the block is live */
};

/* Prints a report to standard error, and aborts. It is safe to call from a signal handler. */
__attribute__((noreturn)) void mtp_guard_report(const char *kind, uintptr_t address,
                                                const struct mtp_guarded_block *block,
                                                const struct mtp_guard_event *detection);

#endif
