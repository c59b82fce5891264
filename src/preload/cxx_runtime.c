/* The runtime is looked up only when an allocation fails, so C programs never load one. */
#include "preload/cxx_runtime.h"

#include "preload/heap.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unwind.h>

typedef void any_function(void);

static MTP_THREAD_LOCAL jmp_buf *innermost_catch; /* of mtp_null_if_throws() */

/* ---- Finding its functions ---- */

static void *find_in_library(const char *library, const char *symbol)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *found = handle ? dlsym(handle, symbol) : NULL;
    if (handle)
        dlclose(handle);
    return found;
}

/* A runtime that came in with a plug-in is not in the global scope. It is in the plug-in itself, or
 * in a library of its own. */
static void *find_in_plugins(const char *symbol, const void *caller)
{
    Dl_info home;
    const char *const libraries[] = {dladdr(caller, &home) ? home.dli_fname : NULL,
                                     "libstdc++.so.6", "libc++.so.1"};
    void *found = NULL;
    for (size_t i = 0; !found && i < countof(libraries); i++)
        found = libraries[i] ? find_in_library(libraries[i], symbol) : NULL;
    return found;
}

/* Weak references need no memory to look up, which the loader's calls may. */
#define WEAK __attribute__((weak, visibility("default")))
#define FIND(symbol, caller)                                                                       \
    (&(symbol) ? &(symbol) : (__typeof__(&(symbol)))find_in_plugins(#symbol, caller))

WEAK any_function *_ZSt15get_new_handlerv(void);
WEAK void _ZSt17__throw_bad_allocv(void);
WEAK void *__cxa_allocate_exception(size_t size);
WEAK void __cxa_throw(void *exception, const void *type, void (*destroy)(void *));
WEAK void *__cxa_begin_catch(void *exception);
WEAK void __cxa_end_catch(void);
WEAK extern const void *const _ZTISt9exception; /* typeid(std::exception) */
WEAK extern const void
    *const _ZTVN10__cxxabiv120__si_class_type_infoE; /* a table of virtual functions */

/* ---- Throwing ----
 *
 * A runtime that is linked statically has only the parts that the program names, and those may not
 * include bad_alloc. But any program that catches something has the means to throw. So we describe
 * the class ourselves, as the Itanium C++ ABI lays it out. libstdc++ compares types by name. */

enum {
    WORDS_BEFORE_VIRTUAL_FUNCTIONS = 2
};

static void destroy(void *exception)
{
    (void)exception;
}

static const char *what(void)
{
    return "std::bad_alloc";
}

static void throw_own_bad_alloc(const void *caller)
{
    static struct {
        _Atomic(const void *) virtual_functions;
        const char *name;
        _Atomic(const void *) base_class;
    } type = {.name = "St9bad_alloc"};
    static const void *const table[] = {NULL, &type, destroy, destroy, what};

    __typeof__(&__cxa_allocate_exception) allocate = FIND(__cxa_allocate_exception, caller);
    __typeof__(&__cxa_throw) throw = FIND(__cxa_throw, caller);
    const void *const *type_table = FIND(_ZTVN10__cxxabiv120__si_class_type_infoE, caller);
    const void *base_class = FIND(_ZTISt9exception, caller);
    if (!allocate || !throw || !type_table || !base_class)
        return;
    atomic_store(&type.virtual_functions, type_table + WORDS_BEFORE_VIRTUAL_FUNCTIONS);
    atomic_store(&type.base_class, base_class);
    const void **exception = allocate(sizeof *exception);
    *exception = table + WORDS_BEFORE_VIRTUAL_FUNCTIONS;
    throw(exception, &type, destroy);
}

void mtp_run_new_handler_or_throw(const void *caller)
{
    any_function *(*get_new_handler)(void) = FIND(_ZSt15get_new_handlerv, caller);
    any_function *handler = get_new_handler ? get_new_handler() : NULL;
    if (handler || (handler = FIND(_ZSt17__throw_bad_allocv, caller))) {
        handler();
        return;
    }
    throw_own_bad_alloc(caller);
    if (innermost_catch)
        longjmp(*innermost_catch, 1);
    mtp_malloc_complain("operator new failed, and nothing can catch bad_alloc: ",
                        mtpool_last_error());
    abort();
}

/* ---- Catching ----
 *
 * C has no catch, and the runtime's own nothrow forms are out of reach when it is linked
 * statically. But the unwinder asks each frame's "personality" function whether it stops an
 * exception, and a frame may name any function for that. */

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
    void *(*begin_catch)(void *) = FIND(__cxa_begin_catch, NULL);
    any_function *end_catch = FIND(__cxa_end_catch, NULL);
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
