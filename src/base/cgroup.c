#include "base/cgroup.h"

#include "base/compiler.h"
#include "base/files.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct hierarchy {
    const char *line; /* what comes before the group's path in /proc/self/cgroup */
    const char *folder;
    const char *file;
};

static const struct hierarchy hierarchies[] = {
    {"\n0::", "", "memory.max"},
    {":memory:", "/memory", "memory.limit_in_bytes"},
};

/* Version 2 writes "max" for none. */
static size_t read_limit(const char *path)
{
    char text[32];
    return mtp_read_text(path, text, sizeof text) && *text >= '0' && *text <= '9'
               ? strtoull(text, NULL, 10)
               : SIZE_MAX;
}

/* A container may see the host's path for its group, and have that group mounted as the root. So
 * folders on the way up may be missing. */
static size_t lowest_limit(const char *root, const struct hierarchy *hierarchy, const char *groups)
{
    const char *line = strstr(groups, hierarchy->line);
    const char *group = line ? line + strlen(hierarchy->line) : "";
    size_t lowest = SIZE_MAX;
    for (const char *end = strchrnul(group, '\n'); end;
         end = memrchr(group, '/', (size_t)(end - group))) {
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s%s%.*s/%s", root, hierarchy->folder, (int)(end - group),
                     group, hierarchy->file) < PATH_MAX)
            lowest = min_size(lowest, read_limit(path));
    }
    return lowest;
}

size_t mtp_cgroup_memory_limit(void)
{
    const char *root = secure_getenv("MTPOOL_CGROUP");
    char groups[4096] = "\n";
    mtp_read_text("/proc/self/cgroup", groups + 1, sizeof groups - 1);
    size_t lowest = SIZE_MAX;
    for (size_t i = 0; i < countof(hierarchies); i++)
        lowest =
            min_size(lowest, lowest_limit(root ? root : "/sys/fs/cgroup", &hierarchies[i], groups));
    return lowest;
}
