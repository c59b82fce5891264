/* A test program is a table of cases. Each runs in a process of its own, so that a crash, a hang
 * or a change to process-wide state fails that case alone. */
#ifndef TESTS_TAP_H
#define TESTS_TAP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct tap_case {
    const char *name;
    void (*run)(void);
};

/* Runs the cases whose names contain argv[1], or all of them. Those that the environment's
 * TAP_SKIP names, with spaces between and no variants, are skipped. */
int tap_main(const struct tap_case *cases, size_t count, int argc, char **argv);

/* The running case's variant, as given to TAP_VARIANT; "" if it has none. */
const char *tap_variant(void);

/* Both end the case, from any thread. */
__attribute__((noreturn, format(printf, 3, 4))) void tap_fail(const char *file, int line,
                                                              const char *format, ...);
__attribute__((noreturn)) void tap_skip(const char *reason);

void tap_check_text(const char *file, int line, const char *text, const char *wanted);

#ifdef __cplusplus
}
#endif

/* clang-format off */
#define TAP_CASE(function) {#function, function}
#define TAP_VARIANT(function, variant) {#function "/" variant, function}
/* clang-format on */

#define TAP_MAIN(...)                                                                              \
    int main(int argc, char **argv)                                                                \
    {                                                                                              \
        static const struct tap_case cases[] = {__VA_ARGS__};                                      \
        return tap_main(cases, sizeof cases / sizeof *cases, argc, argv);                          \
    }

#define CHECK(condition) ((condition) ? (void)0 : tap_fail(__FILE__, __LINE__, "%s", #condition))

#define CHECK_ORDER(left, relation, right)                                                         \
    do {                                                                                           \
        uintmax_t left_value = (uintmax_t)(left);                                                  \
        uintmax_t right_value = (uintmax_t)(right);                                                \
        if (!(left_value relation right_value))                                                    \
            tap_fail(__FILE__, __LINE__, "%s %s %s: %ju against %ju", #left, #relation, #right,    \
                     left_value, right_value);                                                     \
    } while (0)

#define CHECK_EQ(left, right) CHECK_ORDER(left, ==, right)
#define CHECK_NE(left, right) CHECK_ORDER(left, !=, right)
#define CHECK_LE(left, right) CHECK_ORDER(left, <=, right)
#define CHECK_GE(left, right) CHECK_ORDER(left, >=, right)
#define CHECK_CONTAINS(text, wanted) tap_check_text(__FILE__, __LINE__, text, wanted)

#endif
