#ifndef TESTS_MALLOC_OURS_H
#define TESTS_MALLOC_OURS_H

#include "support/tap.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/* This is mtpool_owner(), for programs that are built without the library's headers. */
void *owner_of_block(const void *block) __asm__("mtpool_owner") __attribute__((weak));

static inline bool is_static(void)
{
    return !getauxval(AT_BASE); /* the address of the dynamic loader */
}

static inline bool is_ours(const char *symbol)
{
    Dl_info home;
    return dladdr(dlsym(RTLD_DEFAULT, symbol), &home) && strstr(home.dli_fname, "libmtpool-malloc");
}

/* Most cases would pass on any malloc, so each program first makes sure whose it has. */
static inline void malloc_is_ours(void)
{
    if (!is_static()) {
        CHECK(is_ours("malloc"));
        return;
    }
    char *block = strdup("allocated inside libc");
    CHECK(&owner_of_block && owner_of_block(block));
    free(block);
}

#endif
