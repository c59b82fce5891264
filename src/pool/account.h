/* The record of an account, which counts and limits one user's share of a pool. resource/account.c
 * updates it, and reports read it. */
#ifndef MTP_POOL_ACCOUNT_H
#define MTP_POOL_ACCOUNT_H

#include "pool/pool.h"

struct mtpool_account {
    struct mtp_catalog_entry entry; /* links it into the pool's `accounts` */
    mtpool *pool;
    _Atomic size_t limit; /* may be below `live` after it has been lowered */
    _Atomic size_t live;
    _Atomic size_t peak;
    _Atomic uint64_t refusals;
    char name[MTP_NAME_SIZE]; /* empty if the account has no name */
};

_Static_assert(offsetof(struct mtpool_account, name) <= MTP_CACHE_LINE, "a call touches one line");

#endif
