/* The C++ runtime is looked up only when an allocation fails, so C programs never load one. */
#include "preload/cxx_runtime.h"

#include "preload/heap.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unwind.h>

typedef void any_function(void);

static MTP_THREAD_LOCAL jmp_buf *innermost_catch; /* set by mtp_null_if_throws() */

/* ---- Finding the runtime's functions ---- */

static void *find_in_library(const char *library, const char *symbol)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *found = handle ? dlsym(handle, symbol) : NULL;
    if (handle)
        dlclose(handle);
    return found;
}

/* A C++ runtime that was loaded for a plug-in is not in the global scope. It is either linked into
 * the plug-in that called us, or in one of the usual libraries. */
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

/* Memory has run out when FIND() is used, and dlsym() may allocate. So FIND() tries a weak
 * reference first, and searches the plug-ins only if that is null. */
#define WEAK __attribute__((weak, visibility("default")))
#define FIND(symbol, caller)                                                                       \
    (&(symbol) ? &(symbol) : (__typeof__(&(symbol)))find_in_plugins(#symbol, caller))

WEAK any_function *_ZSt15get_new_handlerv(void); /* std::get_new_handler() */
WEAK void _ZSt17__throw_bad_allocv(void);        /* std::__throw_bad_alloc() */
WEAK void *__cxa_allocate_exception(size_t size);
WEAK void __cxa_throw(void *exception, const void *type, void (*destroy)(void *));
WEAK void *__cxa_begin_catch(void *exception);
WEAK void __cxa_end_catch(void);
WEAK extern const void *const _ZTISt9exception;                         /* typeid(std::exception) */
WEAK extern const void *const _ZTVN10__cxxabiv120__si_class_type_infoE; /* a vtable */

/* ---- Throwing ----
 *
 * A statically linked runtime contains only the parts that the program uses, which may not include
 * std::bad_alloc. Any program that catches exceptions does contain the functions that throw them.
 * So we build the class's type_info and vtable ourselves, as the Itanium C++ ABI lays them out. A
 * catch clause matches our type, because libstdc++ compares types by name. */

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
    mtp_malloc_print_error("operator new failed, and nothing can catch bad_alloc: ",
                           mtpool_last_error());
    abort();
}

/* ---- Catching ----
 *
 * The nothrow forms of new must catch exceptions, but C has no catch, and the runtime's own nothrow
 * forms cannot be found when it is linked statically. However, the unwinder asks each frame's
 * personality function whether the frame handles an exception. mtp_null_if_throws() names
 * mtp_catch_all() as its personality function, which handles every exception with a longjmp(). */

__attribute__((used)) _Unwind_Reason_Code mtp_catch_all(int version, _Unwind_Action actions,
                                                        _Unwind_Exception_Class language,
                                                        struct _Unwind_Exception *exception,
                                                        struct _Unwind_Context *frame)
{
    (void)version, (void)language, (void)frame;
    if (actions & _UA_FORCE_UNWIND) /* a cancellation must not be caught */
        return _URC_CONTINUE_UNWIND;
    if (actions & _UA_SEARCH_PHASE)
        return _URC_HANDLER_FOUND;

    /* The frames that were unwound have run their destructors. Beginning and ending a catch block
     * destroys the exception object. */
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
    __asm__(".cfi_personality 0x1b, mtp_catch_all"); /* 0x1b encodes a 32-bit relative address */
    jmp_buf here;
    jmp_buf *outer = innermost_catch;
    void *volatile block = NULL;
    innermost_catch = &here;
    if (setjmp(here) == 0)
        block = allocate(size, alignment);
    innermost_catch = outer;
    return block;
}
