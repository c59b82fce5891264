/* The call sites of a heap profile, with the bytes that each is estimated to hold. */
#ifndef TOOL_SITES_H
#define TOOL_SITES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SITE_FRAMES = 5 /* enough to see past a program's own wrappers of malloc */
};

struct site {
    uint64_t frames[SITE_FRAMES]; /* innermost first; 0 beyond the last */
    double bytes;
    double blocks;
    double growth; /* in bytes; see sort_sites() */
};

struct sites {
    struct site *all; /* the caller frees it */
    size_t count;
    uint64_t interval;
    const char *maps; /* points into the profile */
};

/* `profile` is as profile/pprof.c writes it. */
struct sites read_sites(const char *profile);

/* Sets each site's growth since `earlier`, which is as read_sites() left it, and puts the sites
 * with the most bytes or the most growth first. */
void sort_sites(struct sites *sites, const struct sites *earlier, bool by_growth);

#endif
