/* Checks on the library's answers and figures. A failure shows the library's own message. */
#ifndef TESTS_CHECKS_H
#define TESTS_CHECKS_H

#include "tap.h"

#include <mtpool/mtpool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define CHECK_STATUS(call, wanted) check_status(__FILE__, __LINE__, #call, call, wanted)
#define CHECK_OK(call) CHECK_STATUS(call, MTPOOL_OK)

/* The call returned `wanted`, and left it behind with a message that has `words` in it. */
#define CHECK_FAILS(call, wanted, words)                                                           \
    (CHECK_STATUS(call, wanted), check_cause(__FILE__, __LINE__, #call, NULL, wanted, words))
/* The same, for a call that returns a pointer. */
#define CHECK_NULL(call, wanted, words) check_cause(__FILE__, __LINE__, #call, call, wanted, words)

/* The pointer that the call returned, which must not be NULL. */
#define MUST(call) ((__typeof__(call))check_pointer(__FILE__, __LINE__, #call, call))

/* The figures of a pool that nothing is using, after checking that they add up. */
#define STATS_AT_REST(pool) check_stats_at_rest(__FILE__, __LINE__, pool)

/* The figures, whatever the pool is doing. */
mtpool_stats stats_of(mtpool *pool);

void check_status(const char *file, int line, const char *call, mtpool_status status,
                  mtpool_status wanted);
void check_cause(const char *file, int line, const char *call, const void *result,
                 mtpool_status wanted, const char *words);
void *check_pointer(const char *file, int line, const char *call, void *result);
mtpool_stats check_stats_at_rest(const char *file, int line, mtpool *pool);

#ifdef __cplusplus
}
#endif
#endif
