/* The calls that are only forwarded, and repeated if the pools' idle memory was in their way. */
#include "interposer/driver.h"
#include "interposer/pool.h"

#define ARGUMENT(name) name

#define DEFINE(symbol, name, version, variant, count)                                              \
    CUresult symbol(MTP_LIST_##count(MTP_WORD))                                                    \
    {                                                                                              \
        return MTP_WITH_RETRY(MTP_DRIVER(symbol, MTP_LIST_##count(ARGUMENT)));                     \
    }

MTP_RETRIED_CALLS(DEFINE)
