/* For tests that run on whichever simulated library they are linked with. */
#ifndef TESTS_DEVICES_PLACES_H
#define TESTS_DEVICES_PLACES_H

#include "sim/sim.h"
#include "support/checks.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* The vendor's place with this ending, such as ":1" or "-pinned". Valid until the next call. */
static inline const char *place_name(const char *ending)
{
    static char name[32];
    snprintf(name, sizeof name, "%s%s", sim_place(), ending);
    return name;
}

static inline bool vendor_is(const char *place)
{
    return strcmp(sim_place(), place) == 0;
}

static inline void skip_without_capture(void)
{
    if (!vendor_is("cuda") && !vendor_is("hip"))
        tap_skip("this back end knows no graph capture");
}

/* Runs `body` in a forked child, and returns how that exits. */
static inline int exit_status_of(void (*body)(void))
{
    fflush(stdout);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        body();
        _exit(0);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK(WIFEXITED(status));
    return WEXITSTATUS(status);
}

#endif
