/* Accounts: a count of live bytes, and a limit, over a pool's own blocks.
 *
 * A block is charged after it is allocated, since only then is its usable size known, and by one
 * compare-and-swap. So the count never holds bytes that may yet be refused, and no request is
 * refused for another's sake. */
#include "pool/account.h"

#include "api/arguments.h"
#include "pool/hit.h"

#include <mtpool/resource.h>

#include <string.h>

static MTP_NOINLINE mtpool_status refuse_null(const char *call)
{
    return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the account is NULL", call);
}

mtpool_account *mtpool_account_create(mtpool *pool, const char *options)
{
    if (mtp_check_pool(pool, __func__) != MTPOOL_OK)
        return NULL;
    struct mtp_options parsed = mtp_default_options;
    mtpool_status status = mtp_options_parse(options, MTP_FOR_AN_ACCOUNT, &parsed);
    if (status == MTPOOL_OK && parsed.shares)
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                                "an account's limit is a size or none, not a percentage");
    mtpool_account *account = NULL;
    if (status == MTPOOL_OK) {
        mtpool_account draft = {.pool = pool, .limit = parsed.values[MTP_LIMIT]};
        memcpy(draft.name, parsed.name, sizeof draft.name);
        account = mtp_catalog_add(&pool->accounts, &pool->meta, &draft, sizeof draft);
        status = account ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
    }
    mtp_conclude(pool, __func__, status);
    return account;
}

mtpool_status mtpool_account_destroy(mtpool_account *account)
{
    if (!account)
        return refuse_null(__func__);
    size_t live = load_relaxed(&account->live);
    if (live)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT,
                        "%s: account \"%s\" still has %zu bytes in live blocks; free them first",
                        __func__, account->name, live);
    mtp_catalog_remove(&account->pool->accounts, &account->entry);
    return MTPOOL_OK;
}

size_t mtpool_account_live(const mtpool_account *account)
{
    return account ? load_relaxed(&account->live) : 0;
}

size_t mtpool_account_peak(const mtpool_account *account)
{
    return account ? max_size(load_relaxed(&account->peak), load_relaxed(&account->live)) : 0;
}

/* ---- Blocks ---- */

/* 0 if it is surely no live block. */
MTP_ALWAYS_INLINE size_t usable_size(mtpool *pool, const void *block)
{
    size_t size = mtp_hit_small_size(pool, block);
    return likely(size) ? size - pool->store.red_zone : mtpool_usable_size(pool, block);
}

MTP_ALWAYS_INLINE bool charge(mtpool_account *account, size_t bytes)
{
    size_t live = load_relaxed(&account->live);
    do {
        if (unlikely(bytes > account->limit - live))
            return false;
        mtp_race_point();
    } while (unlikely(!compare_swap(&account->live, &live, live + bytes)));
    atomic_raise(&account->peak, live + bytes);
    return true;
}

static MTP_NOINLINE void *refuse(mtpool_account *account, size_t size)
{
    add_relaxed(&account->refusals, 1);
    mtp_fail(MTPOOL_LIMIT_EXCEEDED,
             "account \"%s\" refuses %zu bytes: it has %zu, and its limit is %zu", account->name,
             size, load_relaxed(&account->live), account->limit);
    return NULL;
}

/* A large block may have been rounded up for a cache, which is no reason to refuse it. */
static MTP_NOINLINE void *shrink_or_refuse(mtpool_account *account, void *block, size_t size)
{
    mtpool *pool = account->pool;
    if (size > MTP_MAX_SMALL && mtpool_resize(pool, block, size) == MTPOOL_OK &&
        charge(account, usable_size(pool, block)))
        return block;
    mtpool_free(pool, block);
    return refuse(account, size);
}

void *mtpool_account_alloc(mtpool_account *account, size_t size)
{
    if (unlikely(!account)) {
        refuse_null(__func__);
        return NULL;
    }
    if (unlikely(size > account->limit - load_relaxed(&account->live)))
        return refuse(account, size);
    mtpool *pool = account->pool;
    void *block = mtpool_alloc(pool, size);
    if (unlikely(!block))
        return NULL;
    return likely(charge(account, usable_size(pool, block)))
               ? block
               : shrink_or_refuse(account, block, size);
}

mtpool_status mtpool_account_free(mtpool_account *account, void *block)
{
    if (unlikely(!account))
        return refuse_null(__func__);
    if (unlikely(!block))
        return MTPOOL_OK;
    mtpool *pool = account->pool;
    size_t size = usable_size(pool, block);
    if (unlikely(size > load_relaxed(&account->live)))
        return mtp_fail(MTPOOL_BAD_POINTER,
                        "%s: %p is not a block of account \"%s\", or is already freed", __func__,
                        block, account->name);
    mtpool_status status = mtpool_free(pool, block);
    if (likely(status == MTPOOL_OK))
        atomic_fetch_sub(&account->live, size);
    return status;
}
