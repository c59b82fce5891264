#ifndef TESTS_MALLOC_OURS_H
#define TESTS_MALLOC_OURS_H

#include "support/tap.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

static inline bool is_ours(const char *symbol)
{
    Dl_info home;
    return dladdr(dlsym(RTLD_DEFAULT, symbol), &home) && strstr(home.dli_fname, "libmtpool-malloc");
}

/* Most cases would pass on any malloc, so each program first makes sure whose it has. */
static inline void malloc_is_ours(void)
{
    CHECK(is_ours("malloc"));
}

#endif
