#include "allocator.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct allocator allocators[ALLOCATOR_COUNT] = {
    [POOL_ON_DEVICE] = {.name = "mtpool", .interface = VIA_POOL},
    [POOL_ON_STREAMS] = {.name = "streams", .interface = VIA_STREAM},
    [POOL_ON_HOST] = {.name = "host", .interface = VIA_POOL, .place = "host"},
    [GLIBC] = {.name = "glibc", .library = "libc.so.6"},
    [MIMALLOC] = {.name = "mimalloc", .library = "libmimalloc.so.2"},
    [JEMALLOC] = {.name = "jemalloc", .library = "libjemalloc.so.2"},
    [TCMALLOC] = {.name = "tcmalloc", .library = "libtcmalloc_minimal.so.4"},
};

struct allocator *find_allocator(const char *name)
{
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        if (strcmp(allocators[i].name, name) == 0)
            return &allocators[i];
    return NULL;
}

/* The peers use initial-exec TLS, and jemalloc more of it than the loader keeps for dlopen. */
void make_room_for_peers(char **argv)
{
    static const char setting[] = "glibc.rtld.optional_static_tls=16384";
    const char *others = getenv("GLIBC_TUNABLES");
    if (others && strstr(others, setting))
        return;
    char tunables[1024];
    snprintf(tunables, sizeof tunables, "%s%s%s", others ? others : "", others ? ":" : "", setting);
    setenv("GLIBC_TUNABLES", tunables, 1);
    execv("/proc/self/exe", argv);
    give_up("cannot restart: %s", strerror(errno));
}

/* dlsym also searches what a library depends on, and would quietly find glibc's. */
static void *own_function(const struct allocator *peer, void *handle, const char *name)
{
    void *function = dlsym(handle, name);
    Dl_info home;
    if (!function || !dladdr(function, &home) || !strstr(home.dli_fname, peer->library))
        give_up("%s has no %s of its own", peer->library, name);
    return function;
}

bool load_allocator(struct allocator *allocator)
{
    if (!allocator->library)
        return true;
    /* Local, so that it replaces nobody else's malloc. */
    void *handle = dlopen(allocator->library, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        fprintf(stderr, "Leaving out %s: %s\n", allocator->name, dlerror());
        return false;
    }
    allocator->malloc = own_function(allocator, handle, "malloc");
    allocator->free = own_function(allocator, handle, "free");
    return true;
}
