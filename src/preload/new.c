/* C++'s operators new and delete. They are written in C under their mangled names, so that C
 * programs do not have to load a C++ runtime.
 *
 * A program may replace only the four basic forms, and the standard requires the other forms to
 * call its replacements. So the other forms call the basic ones through the symbol table, which
 * costs about one cycle. */
#include "preload/cxx_runtime.h"
#include "preload/heap.h"

/* clang would inline a basic form into the forms that call it, which would bypass the program's
 * replacement. Making the symbols weak prevents that. */
#define NAMED(symbol) __asm__(#symbol) MTP_EXPORT __attribute__((weak))

void *new_plain(size_t size) NAMED(_Znwm);
void *new_aligned(size_t size, size_t alignment) NAMED(_ZnwmSt11align_val_t);
void delete_plain(void *block) NAMED(_ZdlPv);
void delete_aligned(void *block, size_t alignment) NAMED(_ZdlPvSt11align_val_t);
void *new_array(size_t size) NAMED(_Znam);
void *new_array_aligned(size_t size, size_t alignment) NAMED(_ZnamSt11align_val_t);
void delete_array(void *block) NAMED(_ZdaPv);
void delete_array_aligned(void *block, size_t alignment) NAMED(_ZdaPvSt11align_val_t);

/* ---- Failure ---- */

static MTP_NOINLINE void *new_slowly(size_t size, size_t alignment, const void *return_address)
{
    void *block;
    while (unlikely(!(block = mtp_malloc_slowly(size, alignment, NULL, return_address))))
        mtp_run_new_handler_or_throw(return_address);
    return block;
}

/* ---- The basic forms ---- */

void *new_plain(size_t size)
{
    void *block = mtp_malloc_hit(size);
    return likely(block) ? block : new_slowly(size, 0, __builtin_return_address(0));
}

void *new_aligned(size_t size, size_t alignment)
{
    void *block = mtp_malloc_aligned(size, alignment);
    return likely(block) ? block : new_slowly(size, alignment, __builtin_return_address(0));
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

/* ---- The forms that give NULL instead of throwing ---- */

/* A nothrow form may use the fast path only if the program has not replaced the form that it would
 * call. IS_OURS() finds that out by comparing the exported symbol with a local alias of our
 * definition. */
#define OURS(form, symbol) static __typeof__(form) our_##form __attribute__((alias(#symbol)))
#define IS_OURS(form) ((form) == our_##form)

OURS(new_plain, _Znwm);
OURS(new_array, _Znam);

void *try_plain(size_t size, void *tag) NAMED(_ZnwmRKSt9nothrow_t);
void *try_array(size_t size, void *tag) NAMED(_ZnamRKSt9nothrow_t);
void *try_aligned(size_t size, size_t alignment, void *tag)
    NAMED(_ZnwmSt11align_val_tRKSt9nothrow_t);
void *try_array_aligned(size_t size, size_t alignment, void *tag)
    NAMED(_ZnamSt11align_val_tRKSt9nothrow_t);

static void *call_plain(size_t size, size_t alignment UNUSED)
{
    return new_plain(size);
}

static void *call_array(size_t size, size_t alignment UNUSED)
{
    return new_array(size);
}

void *try_plain(size_t size, void *tag UNUSED)
{
    void *block = likely(IS_OURS(new_plain)) ? mtp_malloc_hit(size) : NULL;
    return likely(block) ? block : mtp_null_if_throws(call_plain, size, 0);
}

void *try_array(size_t size, void *tag UNUSED)
{
    void *block = likely(IS_OURS(new_array) && IS_OURS(new_plain)) ? mtp_malloc_hit(size) : NULL;
    return likely(block) ? block : mtp_null_if_throws(call_array, size, 0);
}

void *try_aligned(size_t size, size_t alignment, void *tag UNUSED)
{
    return mtp_null_if_throws(new_aligned, size, alignment);
}

void *try_array_aligned(size_t size, size_t alignment, void *tag UNUSED)
{
    return mtp_null_if_throws(new_array_aligned, size, alignment);
}
