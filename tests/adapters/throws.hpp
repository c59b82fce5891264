#ifndef TESTS_ADAPTERS_THROWS_HPP
#define TESTS_ADAPTERS_THROWS_HPP

#include "support/checks.h"

#include <string>

/* What the exception says, or nothing if the call returns. */
template <class Exception, class Call> std::string thrown_by(Call call)
{
    try {
        call();
    } catch (const Exception &exception) {
        return exception.what();
    }
    return "";
}

#define CHECK_THROWS(call, Exception, words)                                                       \
    CHECK_CONTAINS(thrown_by<Exception>([&] { (void)(call); }).c_str(), words)

#endif
