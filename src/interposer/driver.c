/* Finds the driver's functions. Nothing here takes a lock. A library's constructor may call CUDA
 * with the loader's lock held, so a thread that waited for the loader under a lock of ours could
 * deadlock with it. Threads that race to fill a variable all store the same value. */
#include "interposer/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>

/* Every glibc has dlsym() under the version of its first release for the architecture. */
#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

#define QUOTE(symbol, ...) #symbol,

static const char *const symbols[MTP_CALL_COUNT] = {
    MTP_REPLACED_CALLS(QUOTE) MTP_RETRIED_CALLS(QUOTE) MTP_USED_CALLS(QUOTE)};

static _Atomic(void *) functions[MTP_CALL_COUNT];
static atomic_bool is_bound;

mtp_dlsym_fn *mtp_next_dlsym(void)
{
    static _Atomic(mtp_dlsym_fn *) next;
    if (!next)
        next = (mtp_dlsym_fn *)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    return next;
}

/* Opens the driver and fills the table. The driver is never closed, so its functions stay valid. */
static bool bind_driver(int flags)
{
    int saved_errno = errno;
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | flags);
    for (size_t call = 0; library && call < MTP_CALL_COUNT; call++)
        functions[call] = mtp_next_dlsym()(library, symbols[call]);
    /* The program must not see the failure of a look-up that it did not make. */
    dlerror();
    errno = saved_errno;
    if (library)
        is_bound = true;
    return library != NULL;
}

bool mtp_driver_is_loaded(void)
{
    return is_bound || bind_driver(RTLD_NOLOAD);
}

void *mtp_driver_function(enum mtp_call call)
{
    if (mtp_driver_is_loaded())
        return functions[call];
    /* The call was meant for another library that exports the driver's names, such as a stub that
     * loads the driver on first use. */
    void *next = mtp_next_dlsym()(RTLD_NEXT, symbols[call]);
    return next || !bind_driver(0) ? next : functions[call];
}
