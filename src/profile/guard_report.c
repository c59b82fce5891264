#include "profile/guard_report.h"

#include "base/cancellation.h"
#include "base/files.h"
#include "base/wait.h"
#include "profile/modules.h"
#include "report/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* How long to wait for another thread's report. In the child of a fork that thread may not
 * exist. */
#define TIMEOUT (5 * MTP_SECOND)

static void write_to_standard_error(void *unused, const char *text, size_t length)
{
    (void)unused;
    mtp_write_without_signals(STDERR_FILENO, text, length);
}

/* These are static because a signal handler may be on a small stack. */
static struct mtp_lock lock;
static struct mtp_output out = {.write = write_to_standard_error};
static struct mtp_guarded_block victim;
static struct mtp_modules modules;

static void print_heading(const char *kind, uintptr_t address)
{
    uintptr_t end = victim.address + victim.size;
    const char *side = "inside";
    size_t distance = address - victim.address;
    if (address < victim.address) {
        side = "before";
        distance = victim.address - address;
    } else if (address >= end) {
        side = "after";
        distance = address - end;
    }
    mtp_print(&out,
              "libmtpool-malloc: %s at 0x%" PRIxPTR " in process %d\n"
              "The address is %zu bytes %s a block of %zu bytes at 0x%" PRIxPTR ".\n",
              kind, address, (int)getpid(), distance, side, victim.size, victim.address);
}

/* Each frame is printed as an address inside the call instruction, in the form that addr2line
 * takes. */
static void print_event(const char *verb, const struct mtp_guard_event *event)
{
    mtp_print(&out, "%s by thread %d:\n", verb, (int)event->thread);
    for (size_t i = 0; i < event->depth; i++) {
        uintptr_t call = event->frames[i] - 1;
        const struct mtp_module *module = mtp_module_at(&modules, call);
        mtp_print(&out, "  #%zu 0x%" PRIx64, i, call - (module ? module->load_bias : 0));
        if (module)
            mtp_print(&out, " %s", module->path);
        if (module && *module->build_id)
            mtp_print(&out, " (build id %s)", module->build_id);
        mtp_print(&out, "\n");
    }
}

void mtp_guard_report(const char *kind, uintptr_t address, const struct mtp_guarded_block *block,
                      const struct mtp_guard_event *detection)
{
    MTP_POSTPONE_CANCELLATION();
    bool is_locked = mtp_lock_until(&lock, mtp_deadline_in(TIMEOUT));
    victim = *block; /* copy it before another thread reuses the slot */
    print_heading(kind, address);
    mtp_output_flush(&out);
    mtp_modules_read(&modules);
    print_event("Detected", detection);
    if (victim.release.thread)
        print_event("Freed", &victim.release);
    print_event("Allocated", &victim.allocation);
    mtp_output_flush(&out);
    mtp_modules_destroy(&modules);
    /* Unlock first, because the program's SIGABRT handler may run into the same bug. */
    if (is_locked)
        mtp_unlock(&lock);
    abort();
}
