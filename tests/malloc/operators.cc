// new and delete, in all their forms.
#include "forms.hpp"
#include "ours.h"

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <malloc.h>
#include <new>
#include <string>
#include <sys/resource.h>
#include <unistd.h>
#include <utility>
#include <vector>

namespace
{

void all_twenty_operators_are_replaced()
{
    const std::string aligned = "St11align_val_t";
    const std::string quiet = "RKSt9nothrow_t";
    std::vector<std::string> names;
    for (const char *stem : {"_Znwm", "_Znam", "_ZdlPv", "_ZdaPv"})
        for (const std::string &rest : {std::string(), quiet, aligned, aligned + quiet})
            names.push_back(stem + rest);
    for (const char *stem : {"_ZdlPvm", "_ZdaPvm"})
        for (const std::string &rest : {std::string(), aligned})
            names.push_back(stem + rest);
    CHECK_EQ(names.size(), 20);
    for (const std::string &name : names)
        if (!is_ours(name.c_str()))
            tap_fail(__FILE__, __LINE__, "%s is not ours", name.c_str());
}

void every_form_allocates_and_frees()
{
    size_t before = mallinfo2().uordblks;
    for (const Form &form : forms) {
        form.unmake(nullptr, 0);
        for (size_t size : {0UL, 1UL, 100UL, 5000UL, 300000UL, 5000000UL}) {
            void *blocks[] = {form.make(size), form.make(size)};
            CHECK(blocks[0] != blocks[1]);
            for (void *block : blocks) {
                CHECK(block && reinterpret_cast<uintptr_t>(block) % form.alignment == 0);
                CHECK_GE(malloc_usable_size(block), size);
                form.unmake(memset(block, 1, size), size);
            }
        }
    }
    CHECK_EQ(mallinfo2().uordblks, before);
}

void failure_throws_bad_alloc_or_gives_null()
{
    for (const Form &form : forms)
        check_fails(form);
}

int handler_calls;

void the_new_handler_runs_until_it_gives_up()
{
    for (const Form &form : forms) {
        handler_calls = 0;
        std::set_new_handler([] {
            if (++handler_calls == 3)
                std::set_new_handler(nullptr);
        });
        check_fails(form);
        CHECK_EQ(handler_calls, 3);
    }
}

int refusals_alive;

struct Refusal : std::bad_alloc {
    Refusal() noexcept
    {
        refusals_alive++;
    }
    Refusal(const Refusal &other) noexcept : std::bad_alloc(other)
    {
        refusals_alive++;
    }
    ~Refusal() override
    {
        refusals_alive--;
    }
};

// A nothrow form has to catch it, as a catch clause would.
void the_new_handler_may_throw()
{
    std::set_new_handler([] {
        Refusal unwound;
        throw Refusal();
    });
    for (const Form &form : forms) {
        check_fails(form);
        CHECK_EQ(refusals_alive, 0);
        CHECK(!std::uncaught_exceptions() && !std::current_exception());
    }
}

void the_new_handler_may_use_a_nothrow_form()
{
    std::set_new_handler([] {
        if (++handler_calls == 1)
            CHECK(!::operator new(impossible, nothrow));
        throw Refusal();
    });
    CHECK(!::operator new(impossible, nothrow));
    CHECK_EQ(handler_calls, 2);
}

void *hoard;

void the_new_handler_may_make_room()
{
    constexpr size_t most = size_t{1} << 30;
    size_t pages = 0;
    CHECK(std::ifstream("/proc/self/statm") >> pages);
    const size_t room_for_one = pages * static_cast<size_t>(getpagesize()) + most + most / 2;
    const rlimit limit{room_for_one, room_for_one};
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    std::set_new_handler([] {
        CHECK(hoard);
        free(std::exchange(hoard, nullptr));
    });
    for (const Form &form : forms) {
        CHECK(hoard = malloc(most));
        void *block = form.make(most);
        CHECK(block && !hoard);
        form.unmake(block, most);
    }
}

} // namespace

TAP_MAIN(TAP_CASE(malloc_is_ours), TAP_CASE(all_twenty_operators_are_replaced),
         TAP_CASE(every_form_allocates_and_frees), TAP_CASE(failure_throws_bad_alloc_or_gives_null),
         TAP_CASE(the_new_handler_runs_until_it_gives_up), TAP_CASE(the_new_handler_may_throw),
         TAP_CASE(the_new_handler_may_use_a_nothrow_form), TAP_CASE(the_new_handler_may_make_room))
