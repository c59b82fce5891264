/* Catches the failure of new without naming bad_alloc, so a static C++ runtime leaves that class
 * out. */
#include <cstdlib>
#include <cstring>
#include <exception>
#include <new>

int main()
{
    const volatile std::size_t too_much = static_cast<std::size_t>(1) << 60;
    if (void *granted = operator new(too_much, std::nothrow)) {
        operator delete(granted);
        return EXIT_FAILURE;
    }
    try {
        operator delete(operator new(too_much));
    } catch (const std::exception &error) {
        return std::strcmp(error.what(), "std::bad_alloc") == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    return EXIT_FAILURE;
}
