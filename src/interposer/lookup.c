/* A program finds the driver's functions in three ways. If it links the driver, the loader binds it
 * to our exported symbols. Otherwise it calls dlsym(), and may go on with cuGetProcAddress(), as
 * the runtime and NVIDIA's libraries do. Our versions of those two ask the real resolver
 * first, and substitute our function only if the resolver has found the driver's. */
#include "interposer/lookup.h"

#include "base/compiler.h"
#include "interposer/memory.h"
#include "interposer/message.h"

#include <dlfcn.h>
#include <mtpool/mtpool.h>
#include <string.h>

struct replacement {
    const char *symbol;
    const char *name;
    int version;
    bool is_per_thread;
    enum mtp_call call;
    void *function;
};

#define REPLACED(symbol, name, version, variant)                                                   \
    {#symbol, #name, version, sizeof #variant > 1, MTP_CALL_##symbol, (void *)(symbol)},
#define RETRIED(symbol, name, version, variant, count) REPLACED(symbol, name, version, variant)

static const struct replacement replacements[] = {MTP_REPLACED_CALLS(REPLACED)
                                                      MTP_RETRIED_CALLS(RETRIED)};

/* ---- dlsym() ---- */

static const struct replacement *find_by_symbol(const char *symbol)
{
    if (!symbol || strncmp(symbol, "cu", 2) != 0)
        return NULL;
    for (size_t i = 0; i < countof(replacements); i++)
        if (strcmp(replacements[i].symbol, symbol) == 0)
            return &replacements[i];
    return NULL;
}

static void *in_loaded_driver(const struct replacement *ours)
{
    return mtp_driver_is_loaded() ? mtp_driver_function(ours->call) : NULL;
}

/* Searches the libraries that were loaded after this one. The volatile result prevents a tail call,
 * which would make the search start after our caller instead. */
static void *find_after_us(void *library, const char *symbol)
{
    (void)library;
    void *volatile found = mtp_next_dlsym()(RTLD_NEXT, symbol);
    return found;
}

/* Gives our function in place of the driver's, and hides our export if there is no driver behind
 * it. The program's own look-up is made last, so that dlerror() describes it and not one of ours.
 */
static void *answer_program(void *library, const char *symbol)
{
    const struct replacement *ours = find_by_symbol(symbol);
    void *real = in_loaded_driver(ours);
    void *found = mtp_next_dlsym()(library, symbol);
    if (found == ours->function && !real)
        return find_after_us(library, symbol);
    return found && found == real ? ours->function : found;
}

/* libmtpool's own pools must take their chunks from the driver, and not from another pool. */
static void *answer_libmtpool(void *library, const char *symbol)
{
    void *found = answer_program(library, symbol);
    if (found == (void *)cuMemAlloc_v2)
        return (void *)mtp_alloc_unpooled;
    return found == (void *)cuMemHostAlloc ? (void *)mtp_host_alloc_unpooled : found;
}

static bool is_in_libmtpool(const void *address)
{
    Dl_info asking;
    Dl_info core;
    return dladdr(address, &asking) && dladdr((void *)mtpool_version, &core) &&
           asking.dli_fbase == core.dli_fbase;
}

/* The only caller is in assembly, so without the attribute, link-time optimization would drop this.
 */
__attribute__((used)) mtp_dlsym_fn *mtp_route_dlsym(void *library, const char *symbol,
                                                    const void *caller)
{
    const struct replacement *ours = find_by_symbol(symbol);
    if (!ours)
        return mtp_next_dlsym();
    if (library != RTLD_NEXT)
        return is_in_libmtpool(caller) ? answer_libmtpool : answer_program;
    /* Our export must not make a function appear in a process that has none. */
    bool exists = in_loaded_driver(ours) || find_after_us(library, symbol);
    return exists ? mtp_next_dlsym() : find_after_us;
}

/* ---- cuGetProcAddress() ---- */

/* Chooses a variant as the driver does: the latest that is no later than the version. If a function
 * has no variant for per-thread default streams, the one for the legacy stream serves. */
static const struct replacement *find_by_name(const char *name, int version, uint64_t flags)
{
    bool wants_per_thread = flags & MTP_CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    const struct replacement *best = NULL;
    for (const struct replacement *it = replacements; it < replacements + countof(replacements);
         it++)
        if (it->version <= version && (wants_per_thread || !it->is_per_thread) &&
            strcmp(it->name, name) == 0)
            best = it;
    return best;
}

/* Whether the driver gives the same function for the latest version that we know. */
static bool has_known_signature(const char *name, const void *function, uint64_t flags)
{
    void *known = NULL;
    MTP_DRIVER(cuGetProcAddress_v2, name, &known, MTP_KNOWN_CUDA_VERSION, flags, NULL);
    return function == known;
}

static void replace(const char *name, void **function, int version, uint64_t flags)
{
    const struct replacement *ours = *function ? find_by_name(name, version, flags) : NULL;
    if (!ours)
        return;
    if (version <= MTP_KNOWN_CUDA_VERSION || has_known_signature(name, *function, flags)) {
        *function = ours->function;
    } else if (ours->call < MTP_FIRST_RETRIED_CALL) {
        /* The program could give this function a pooled block, or end a context without our
         * knowing. */
        mtp_stop_pooling();
        MTP_SAY_ONCE("the program uses a newer %s than this library knows, so its memory is left "
                     "to the driver; upgrade libmtpool",
                     name);
    }
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    CUresult result = MTP_DRIVER(cuGetProcAddress, name, function, version, flags);
    if (result == MTP_CUDA_SUCCESS)
        replace(name, function, version, flags);
    return result;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             unsigned *status)
{
    CUresult result = MTP_DRIVER(cuGetProcAddress_v2, name, function, version, flags, status);
    if (result == MTP_CUDA_SUCCESS)
        replace(name, function, version, flags);
    return result;
}
