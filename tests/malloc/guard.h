/* Helpers for the tests of the option `guard`. */
#ifndef TESTS_MALLOC_GUARD_H
#define TESTS_MALLOC_GUARD_H

#include "suite.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Hides a pointer's origin from the compiler, which would refuse the deliberate bugs. */
static inline char *opaque(void *volatile pointer)
{
    return pointer;
}

/* A guarded block has exactly the requested size, whereas an ordinary block of an odd size is
 * rounded up. */
static inline bool is_guarded(void *block, size_t odd_size)
{
    return malloc_usable_size(block) == odd_size;
}

static inline char *guarded_block(size_t odd_size)
{
    char *block = opaque(malloc(odd_size));
    CHECK(is_guarded(block, odd_size));
    return block;
}

static inline void read_byte(const volatile char *byte)
{
    (void)*byte;
}

/* Writes the address on a line of its own first, for the check to look for in the report. */
static inline char *announced(char *address)
{
    dprintf(STDERR_FILENO, "%p\n", (void *)address);
    return address;
}

static inline void check_reported(struct fresh *fresh, const char *kind, const char *place)
{
    char *report = fresh->errors;
    char heading[128];
    snprintf(heading, sizeof heading, "libmtpool-malloc: %s at %.20s ", kind,
             strsep(&report, "\n"));
    CHECK(report);
    CHECK_CONTAINS(report, heading);
    CHECK_CONTAINS(report, place);
    CHECK_CONTAINS(report, "Detected by thread");
    CHECK_CONTAINS(report, "Allocated by thread");
    bool was_freed = strcmp(kind, "use after free") == 0 || strcmp(kind, "double free") == 0;
    CHECK_EQ(strstr(report, "Freed by thread") != NULL, was_freed);
    CHECK(WIFSIGNALED(fresh->status) && WTERMSIG(fresh->status) == SIGABRT);
}

#endif
