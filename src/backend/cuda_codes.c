#include "backend/cuda_codes.h"

#include "base/error.h"

#define STICKY "an earlier kernel failed, and the device is unusable until the process restarts"

/* Ranges of result codes. The last entry matches every code. */
static const struct meaning {
    unsigned first;
    unsigned last;
    mtpool_status status;
    const char *advice;
} meanings[] = {
    {2, 2, MTPOOL_OUT_OF_MEMORY, NULL},
    {3, 3, MTPOOL_UNAVAILABLE, "a driver started before a fork does not work in the child"},
    {4, 4, MTPOOL_UNAVAILABLE, "the process is exiting"},
    {34, 34, MTPOOL_UNAVAILABLE, "the library that was loaded is the toolkit's stub, not a driver"},
    {100, 101, MTPOOL_UNAVAILABLE, NULL},
    {226, 226, MTPOOL_DRIVER_ERROR, STICKY},
    {700, 700, MTPOOL_DRIVER_ERROR, STICKY},
    {702, 702, MTPOOL_DRIVER_ERROR, STICKY},
    {709, 709, MTPOOL_DRIVER_ERROR, "the device was reset while this pool was alive"},
    {710, 710, MTPOOL_DRIVER_ERROR, STICKY},
    {714, 719, MTPOOL_DRIVER_ERROR, STICKY},
    {721, 721, MTPOOL_DRIVER_ERROR, STICKY},
    {803, 803, MTPOOL_UNAVAILABLE, "the library and the kernel's driver differ in version"},
    {810, 810, MTPOOL_DRIVER_ERROR, STICKY},
    {900, 908, MTPOOL_NOT_READY, "a graph capture is in the way; see mtpool_capture_begin()"},
    {911, 911, MTPOOL_DRIVER_ERROR, STICKY},
    {0, ~0U, MTPOOL_DRIVER_ERROR, NULL},
};

mtpool_status mtp_note_cuda_code(const char *call, unsigned code, const char *name)
{
    const struct meaning *meaning = meanings;
    while (code < meaning->first || code > meaning->last)
        meaning++;
    return mtp_note_cause(meaning->status, "%s: %s (%u)%s%s", call, name ? name : "error", code,
                          meaning->advice ? ": " : "", meaning->advice ? meaning->advice : "");
}
