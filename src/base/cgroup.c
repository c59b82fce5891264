#include "base/cgroup.h"

#include "base/compiler.h"
#include "base/files.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A file that may hold a limit, in version 2 of cgroups (no controller name) or version 1. */
struct hierarchy {
    const char *controller; /* as /proc/self/cgroup names it */
    const char *folder;
    const char *file;
    enum mtp_cgroup_limit kind;
};

static const struct hierarchy hierarchies[] = {
    {"", "", "memory.max", MTP_CGROUP_MAX},
    {"", "", "memory.high", MTP_CGROUP_HIGH},
    {"memory", "/memory", "memory.limit_in_bytes", MTP_CGROUP_MAX},
};

/* Returns SIZE_MAX if the file is missing or has no number. Version 2 writes "max" for no limit. */
static size_t read_limit(const char *path)
{
    char text[32];
    return mtp_read_text(path, text, sizeof text) && *text >= '0' && *text <= '9'
               ? strtoull(text, NULL, 10)
               : SIZE_MAX;
}

static bool is_listed(const char *name, const char *list, const char *end)
{
    for (size_t length; list <= end; list += length + 1) {
        length = strcspn(list, ",:");
        if (length == strlen(name) && !strncmp(list, name, length))
            return true;
    }
    return false;
}

/* Finds the line "id:controller,controller:path" of `groups` that names `controller`. Returns the
 * start of its path, or "" if there is no such line. */
static const char *find_group_path(const char *controller, const char *groups)
{
    for (const char *list, *end; (list = strchr(groups, ':')) && (end = strchr(list + 1, ':'));
         groups = strchrnul(end, '\n'))
        if (is_listed(controller, list + 1, end))
            return end + 1;
    return "";
}

/* Returns the lowest limit of the process's group and its ancestors. A container may see the host's
 * path for its group while that group is mounted as the root, so some of the directories on the way
 * up may be missing. */
static size_t lowest_limit(const char *root, const struct hierarchy *hierarchy, const char *groups)
{
    const char *group = find_group_path(hierarchy->controller, groups);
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

size_t mtp_cgroup_limit_under(const char *root, const char *groups, enum mtp_cgroup_limit which)
{
    size_t lowest = SIZE_MAX;
    for (size_t i = 0; i < countof(hierarchies); i++)
        if (hierarchies[i].kind == MTP_CGROUP_MAX || which == MTP_CGROUP_HIGH)
            lowest = min_size(lowest, lowest_limit(root, &hierarchies[i], groups));
    return lowest;
}

size_t mtp_cgroup_memory_limit(enum mtp_cgroup_limit which)
{
    const char *root = secure_getenv("MTPOOL_CGROUP");
    char groups[4096] = "";
    mtp_read_text("/proc/self/cgroup", groups, sizeof groups);
    return mtp_cgroup_limit_under(root ? root : "/sys/fs/cgroup", groups, which);
}
