// A program that replaces the four basic operators gets its own through the other sixteen.
#include "forms.hpp"
#include "ours.h"

#include <cstdlib>

namespace
{

size_t news;
size_t deletes;

void *counted(void *block)
{
    news++;
    return block ? block : throw std::bad_alloc();
}

void every_form_reaches_the_programs_own()
{
    CHECK(is_ours("_ZnamRKSt9nothrow_t") && !is_ours("_Znwm"));
    free(malloc(100)); // so that the cache has a block to offer
    for (const Form &form : forms) {
        news = deletes = 0;
        form.unmake(form.make(100), 100);
        CHECK_EQ(news, 1);
        CHECK_EQ(deletes, 1);
    }
}

void what_the_programs_own_throws_becomes_null()
{
    for (const Form &form : forms) {
        news = 0;
        check_fails(form);
        CHECK_EQ(news, 1);
    }
}

} // namespace

// Not inlined: the compiler would then see free() meet a pointer from new, and warn.
#define REPLACEMENT __attribute__((noinline))

REPLACEMENT void *operator new(size_t size)
{
    return counted(malloc(size));
}

REPLACEMENT void *operator new(size_t size, align_val_t alignment)
{
    return counted(aligned_alloc(static_cast<size_t>(alignment), size));
}

#ifndef __clang__
#pragma GCC diagnostic ignored "-Wsized-deallocation" // leaving those out is the point
#endif

REPLACEMENT void operator delete(void *block) noexcept
{
    deletes++;
    free(block);
}

REPLACEMENT void operator delete(void *block, align_val_t) noexcept
{
    deletes++;
    free(block);
}

TAP_MAIN(TAP_CASE(malloc_is_ours), TAP_CASE(every_form_reaches_the_programs_own),
         TAP_CASE(what_the_programs_own_throws_becomes_null))
