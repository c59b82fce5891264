/* Assertions, for builds configured with --enable-debug. In other builds the condition is compiled
 * but never evaluated, so it must have no side effects. */
#ifndef MTP_BASE_ASSERT_H
#define MTP_BASE_ASSERT_H

#ifdef MTP_DEBUG
#include <assert.h>
#define MTP_ASSERT(condition) assert(condition)
#else
#define MTP_ASSERT(condition) ((void)(0 && (condition)))
#endif

#endif
