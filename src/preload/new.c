/* C++'s new and delete under their mangled names, so that C programs need not load a C++ runtime.
 * The runtime is looked up only when an allocation fails.
 *
 * A program may replace just the four basic forms and expect the others to call those. So the
 * others jump through the symbol table, which costs a cycle. */
#include "preload/heap.h"

#include <dlfcn.h>
#include <stdlib.h>

#define NAMED(symbol) __asm__(#symbol) MTP_EXPORT

void *new_plain(size_t size) NAMED(_Znwm);
void *new_aligned(size_t size, size_t alignment) NAMED(_ZnwmSt11align_val_t);
void delete_plain(void *block) NAMED(_ZdlPv);
void delete_aligned(void *block, size_t alignment) NAMED(_ZdlPvSt11align_val_t);
void *new_array(size_t size) NAMED(_Znam);
void *new_array_aligned(size_t size, size_t alignment) NAMED(_ZnamSt11align_val_t);
void delete_array(void *block) NAMED(_ZdaPv);
void delete_array_aligned(void *block, size_t alignment) NAMED(_ZdaPvSt11align_val_t);

/* ---- Failure ---- */

typedef void any_function(void);

/* A runtime that came in with a plug-in is not in the global scope. */
static any_function *find_in_runtime(const char *symbol)
{
    static const char *const runtimes[] = {"libstdc++.so.6", "libc++.so.1"};
    void *found = NULL;
    for (size_t i = 0; !found && i < countof(runtimes); i++) {
        void *runtime = dlopen(runtimes[i], RTLD_LAZY | RTLD_NOLOAD);
        if (runtime) {
            found = dlsym(runtime, symbol);
            dlclose(runtime);
        }
    }
    return (any_function *)found;
}

/* Weak references need no memory to look up, which the loader's calls may. */
any_function *get_new_handler(void) NAMED(_ZSt15get_new_handlerv) __attribute__((weak));
void throw_bad_alloc(void) NAMED(_ZSt17__throw_bad_allocv) __attribute__((weak));

static any_function *new_handler(void)
{
    __typeof__(get_new_handler) *get = get_new_handler;
    if (!get)
        get = (__typeof__(get))find_in_runtime("_ZSt15get_new_handlerv");
    return get ? get() : NULL;
}

static MTP_NOINLINE void *new_slowly(size_t size, size_t alignment)
{
    for (;;) {
        void *block = mtp_malloc_slowly(size, alignment, NULL);
        if (likely(block))
            return block;
        any_function *handler = new_handler();
        if (!handler)
            handler =
                throw_bad_alloc ? throw_bad_alloc : find_in_runtime("_ZSt17__throw_bad_allocv");
        if (!handler) {
            mtp_malloc_complain("operator new cannot throw bad_alloc: ", mtpool_last_error());
            abort();
        }
        handler();
    }
}

/* ---- The basic forms ---- */

void *new_plain(size_t size)
{
    void *block = mtp_malloc_hit(size);
    return likely(block) ? block : new_slowly(size, 0);
}

void *new_aligned(size_t size, size_t alignment)
{
    void *block = mtp_malloc_aligned(size, alignment);
    return likely(block) ? block : new_slowly(size, alignment);
}

void delete_plain(void *block)
{
    mtp_free(block);
}

void delete_aligned(void *block, size_t alignment)
{
    (void)alignment;
    mtp_free(block);
}

/* ---- The forms that forward ---- */

void *new_array(size_t size)
{
    return new_plain(size);
}

void *new_array_aligned(size_t size, size_t alignment)
{
    return new_aligned(size, alignment);
}

void delete_array(void *block)
{
    delete_plain(block);
}

void delete_array_aligned(void *block, size_t alignment)
{
    delete_aligned(block, alignment);
}

#define UNUSED __attribute__((unused))
#define FORWARD_DELETE(symbol, parameters, call)                                                   \
    void mangled##symbol parameters NAMED(symbol);                                                 \
    void mangled##symbol parameters                                                                \
    {                                                                                              \
        call;                                                                                      \
    }

/* clang-format off */
FORWARD_DELETE(_ZdlPvm, (void *block, size_t size UNUSED), delete_plain(block))
FORWARD_DELETE(_ZdaPvm, (void *block, size_t size UNUSED), delete_array(block))
FORWARD_DELETE(_ZdlPvRKSt9nothrow_t, (void *block, void *tag UNUSED), delete_plain(block))
FORWARD_DELETE(_ZdaPvRKSt9nothrow_t, (void *block, void *tag UNUSED), delete_array(block))
FORWARD_DELETE(_ZdlPvmSt11align_val_t, (void *block, size_t size UNUSED, size_t alignment),
               delete_aligned(block, alignment))
FORWARD_DELETE(_ZdaPvmSt11align_val_t, (void *block, size_t size UNUSED, size_t alignment),
               delete_array_aligned(block, alignment))
FORWARD_DELETE(_ZdlPvSt11align_val_tRKSt9nothrow_t, (void *block, size_t alignment, void *tag UNUSED),
               delete_aligned(block, alignment))
FORWARD_DELETE(_ZdaPvSt11align_val_tRKSt9nothrow_t, (void *block, size_t alignment, void *tag UNUSED),
               delete_array_aligned(block, alignment))
/* clang-format on */

/* The nothrow forms of new are left to the runtime: its own call the forms above and catch what
 * they throw, which C cannot do. */
