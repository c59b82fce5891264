/* The runtime is looked up only when an allocation fails, so C programs never load one. */
#include "preload/cxx_runtime.h"

#include "preload/heap.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unwind.h>

typedef void any_function(void);

/* ---- Finding its functions ---- */

/* A runtime that came in with a plug-in is not in the global scope. */
static any_function *find_in_plugins(const char *symbol)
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
#define WEAK __attribute__((weak, visibility("default")))
#define FIND(function)                                                                             \
    ((function) ? (function) : (__typeof__(&(function)))find_in_plugins(#function))

WEAK any_function *_ZSt15get_new_handlerv(void);
WEAK void _ZSt17__throw_bad_allocv(void);
WEAK void *__cxa_begin_catch(void *exception);
WEAK void __cxa_end_catch(void);

/* ---- Throwing ---- */

void mtp_run_new_handler_or_throw(void)
{
    any_function *(*get_new_handler)(void) = FIND(_ZSt15get_new_handlerv);
    any_function *handler = get_new_handler ? get_new_handler() : NULL;
    if (!handler && !(handler = FIND(_ZSt17__throw_bad_allocv))) {
        mtp_malloc_complain("operator new cannot throw bad_alloc: ", mtpool_last_error());
        abort();
    }
    handler();
}

/* ---- Catching ----
 *
 * C has no catch, and the runtime's own nothrow forms are out of reach when it is linked
 * statically. But the unwinder asks each frame's "personality" function whether it stops an
 * exception, and a frame may name any function for that. */

static MTP_THREAD_LOCAL jmp_buf *innermost_catch;

__attribute__((used)) _Unwind_Reason_Code mtp_catch_all(int version, _Unwind_Action actions,
                                                        _Unwind_Exception_Class language,
                                                        struct _Unwind_Exception *exception,
                                                        struct _Unwind_Context *frame)
{
    (void)version, (void)language, (void)frame;
    if (actions & _UA_FORCE_UNWIND) /* the thread is being cancelled */
        return _URC_CONTINUE_UNWIND;
    if (actions & _UA_SEARCH_PHASE)
        return _URC_HANDLER_FOUND;

    /* The frames below have run their destructors. These two destroy the exception. */
    void *(*begin_catch)(void *) = FIND(__cxa_begin_catch);
    any_function *end_catch = FIND(__cxa_end_catch);
    if (begin_catch && end_catch) {
        begin_catch(exception);
        end_catch();
    }
    longjmp(*innermost_catch, 1);
}

MTP_NOINLINE void *mtp_null_if_throws(void *(*allocate)(size_t, size_t), size_t size,
                                      size_t alignment)
{
    __asm__(".cfi_personality 0x1b, mtp_catch_all"); /* 0x1b: as a 32-bit offset */
    jmp_buf here;
    jmp_buf *outer = innermost_catch;
    void *volatile block = NULL;
    innermost_catch = &here;
    if (setjmp(here) == 0)
        block = allocate(size, alignment);
    innermost_catch = outer;
    return block;
}
