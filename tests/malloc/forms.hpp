// Each form of new, paired with each form of delete that goes with it.
#ifndef TESTS_MALLOC_FORMS_HPP
#define TESTS_MALLOC_FORMS_HPP

#include "support/tap.h"

#include <new>

using std::align_val_t;
using std::nothrow;

constexpr align_val_t wide{4096};
inline volatile size_t impossible = size_t{1} << 60;

struct Form {
    void *(*make)(size_t);
    void (*unmake)(void *, size_t);
    size_t alignment;
    bool throws;
};

// clang-format off
#define FORMS_OF(NEW, DELETE)                                                                      \
    {[](size_t n) { return NEW(n); }, [](void *p, size_t) { DELETE(p); }, 16, true},               \
    {[](size_t n) { return NEW(n); }, [](void *p, size_t n) { DELETE(p, n); }, 16, true},          \
    {[](size_t n) { return NEW(n, nothrow); },                                                     \
     [](void *p, size_t) { DELETE(p, nothrow); }, 16, false},                                      \
    {[](size_t n) { return NEW(n, wide); }, [](void *p, size_t) { DELETE(p, wide); }, 4096, true}, \
    {[](size_t n) { return NEW(n, wide); },                                                        \
     [](void *p, size_t n) { DELETE(p, n, wide); }, 4096, true},                                   \
    {[](size_t n) { return NEW(n, wide, nothrow); },                                               \
     [](void *p, size_t) { DELETE(p, wide, nothrow); }, 4096, false}
// clang-format on

inline const Form forms[] = {FORMS_OF(::operator new, ::operator delete),
                             FORMS_OF(::operator new[], ::operator delete[])};

inline void check_fails(const Form &form)
{
    bool threw = false;
    try {
        CHECK(form.make(impossible) == nullptr);
    } catch (const std::bad_alloc &) {
        threw = true;
    }
    CHECK_EQ(threw, form.throws);
}

#endif
