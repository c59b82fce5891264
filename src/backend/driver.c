#include "backend/driver.h"

#include "base/error.h"
#include "base/gate.h"
#include "base/os.h"
#include "base/process.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum stage {
    UNTRIED,
    READY,
    FAILED
};

#define TIMEOUT_AT_EXIT MTP_SECOND

/* Every call into a driver is made inside this gate. Exit closes it permanently. */
static struct mtp_gate calls;

void mtp_drivers_after_fork(void)
{
    store_relaxed(&calls.inside, 0);
}

/* Returns a number for this process that is never 0, and differs from that of every ancestor. */
static unsigned this_process(void)
{
    return mtp_process_generation() + 1;
}

/* The wait is bounded, because a thread inside the gate may be waiting for a GPU kernel that never
 * ends. */
static void note_exit(void)
{
    mtp_gate_close_until(&calls, mtp_deadline_in(TIMEOUT_AT_EXIT));
}

bool mtp_process_is_exiting(void)
{
    return mtp_gate_is_closed(&calls);
}

mtpool_status mtp_driver_begin(void)
{
    if (mtp_gate_try_enter(&calls))
        return MTPOOL_OK;
    return mtp_note_cause(MTPOOL_UNAVAILABLE, "the process is exiting");
}

mtpool_status mtp_driver_end(mtpool_status status)
{
    mtp_gate_leave(&calls);
    return status;
}

/* A version that the program has already loaded is preferred, because the program's streams would
 * be invalid in any other. */
static void *open_library(const struct mtp_driver *driver)
{
    void *library = NULL;
    for (const char *const *name = driver->libraries; *name && !library; name++)
        library = dlopen(*name, RTLD_LAZY | RTLD_NOLOAD);
    for (const char *const *name = driver->libraries; *name && !library; name++) {
        library = dlopen(*name, RTLD_LAZY);
        if (!library && name == driver->libraries)
            mtp_note_cause(MTPOOL_UNAVAILABLE, "%s", dlerror());
    }
    return library;
}

static mtpool_status bind_symbols(const struct mtp_driver *driver, void *library)
{
    for (const struct mtp_symbol *symbol = driver->symbols; symbol->name; symbol++) {
        void *function = dlsym(library, symbol->name);
        if (!function && !symbol->optional)
            return mtp_note_cause(MTPOOL_UNAVAILABLE, "the driver is too old to have %s",
                                  symbol->name);
        memcpy(symbol->function_pointer, (const void *)&function, sizeof function);
    }
    return MTPOOL_OK;
}

static mtpool_status load(const struct mtp_driver *driver)
{
    int *count = &driver->state->device_count;
    void *library = open_library(driver);
    if (!library || bind_symbols(driver, library) != MTPOOL_OK || driver->start(count) != MTPOOL_OK)
        return MTPOOL_UNAVAILABLE;
    if (*count < 1 || *count > MTP_MAX_DEVICES)
        return mtp_note_cause(MTPOOL_UNAVAILABLE,
                              "the driver has %d devices; 1 to %d are supported", *count,
                              MTP_MAX_DEVICES);
    /* Exit handlers run in reverse order, so this one runs before those of the driver. */
    atexit(note_exit);
    return MTPOOL_OK;
}

static void load_once(const struct mtp_driver *driver)
{
    struct mtp_driver_state *state = driver->state;
    unsigned nobody = 0;
    if (!atomic_compare_exchange_strong(&state->process, &nobody, this_process())) {
        /* This polls instead of taking a lock, because a fork could leave a lock held for ever in
         * the child. */
        while (state->stage == UNTRIED && state->process == this_process())
            mtp_os_nap(MTP_MILLISECOND);
        return;
    }
    bool loaded = load(driver) == MTPOOL_OK;
    if (!loaded)
        snprintf(state->failure, sizeof state->failure, "%s", mtp_cause());
    state->stage = loaded ? READY : FAILED;
}

mtpool_status mtp_driver_count_devices(const struct mtp_driver *driver, int *count)
{
    struct mtp_driver_state *state = driver->state;
    if (state->stage == UNTRIED)
        load_once(driver);
    if (state->stage == FAILED)
        return mtp_note_cause(MTPOOL_UNAVAILABLE, "no %s device: %s", driver->name, state->failure);
    if (state->process != this_process())
        return mtp_note_cause(MTPOOL_UNAVAILABLE,
                              "the %s driver was started before a fork, and does not work in the "
                              "child",
                              driver->name);
    *count = state->device_count;
    return MTPOOL_OK;
}

mtpool_status mtp_driver_current_device(const struct mtp_driver *driver, int *device)
{
    int count;
    mtpool_status status = mtp_driver_count_devices(driver, &count);
    if (status == MTPOOL_OK)
        status = mtp_driver_begin();
    return status == MTPOOL_OK ? mtp_driver_end(driver->current_device(device)) : status;
}

mtpool_status mtp_unless_capturing(mtp_is_capturing_fn *is_capturing, void *stream)
{
    bool capturing = false;
    mtpool_status status = is_capturing ? is_capturing(stream, &capturing) : MTPOOL_OK;
    if (status == MTPOOL_OK && capturing)
        return mtp_note_cause(MTPOOL_NOT_READY, "the stream is capturing a graph");
    return status;
}
