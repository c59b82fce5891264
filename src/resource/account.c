/* Accounts, which count and limit the live bytes that one tenant has in a pool.
 *
 * A block is charged after it has been allocated, because only then is its usable size known. The
 * charge is a single compare-and-swap that also checks the limit. The count therefore never
 * includes bytes that may still be refused, and one request's attempt never makes another fail. */
#include "resource/account.h"

#include "api/alloc.h"
#include "api/arguments.h"
#include "pool/classes.h"
#include "pool/hit.h"
#include "supply/request.h"

#include <string.h>

static MTP_NOINLINE mtpool_status refuse_null(const char *call)
{
    return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the account is NULL", call);
}

/* A failure notes its cause. */
static mtpool_status parse_options(const char *text, struct mtp_options *parsed)
{
    *parsed = mtp_default_options;
    mtpool_status status = mtp_options_parse(text, MTP_FOR_AN_ACCOUNT, parsed);
    if (status == MTPOOL_OK && parsed->shares)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "an account's limit is a size or none, not a percentage");
    return status;
}

mtpool_account *mtpool_account_create(mtpool *pool, const char *options)
{
    if (mtp_check_pool(pool, __func__) != MTPOOL_OK)
        return NULL;
    struct mtp_options parsed;
    mtpool_status status = parse_options(options, &parsed);
    mtpool_account *account = NULL;
    if (status == MTPOOL_OK) {
        mtpool_account draft = {.pool = pool, .limit = parsed.values[MTP_LIMIT]};
        memcpy(draft.name, parsed.name, sizeof draft.name);
        account = mtp_catalog_add(&pool->accounts, &pool->meta, &draft, sizeof draft);
        status = account ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
    }
    mtp_set_last_error(pool, __func__, status);
    return account;
}

mtpool_status mtpool_account_configure(mtpool_account *account, const char *options)
{
    if (!account)
        return refuse_null(__func__);
    struct mtp_options parsed;
    mtpool_status status = parse_options(options, &parsed);
    if (status == MTPOOL_OK && *parsed.name && strcmp(parsed.name, account->name) != 0)
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                                "option name is fixed when the account is created");
    if (status != MTPOOL_OK)
        return mtp_fail(status, "%s: account \"%s\": %s", __func__, account->name, mtp_cause());
    if (parsed.given & mtp_option_bit(MTP_LIMIT))
        store_relaxed(&account->limit, parsed.values[MTP_LIMIT]);
    return MTPOOL_OK;
}

mtpool_status mtpool_account_destroy(mtpool_account *account)
{
    if (!account)
        return refuse_null(__func__);
    size_t live = load_relaxed(&account->live);
    if (live)
        return mtp_fail(
            MTPOOL_INVALID_ARGUMENT,
            "%s: account \"%s\" still has %zu bytes in live blocks or regions; free them first",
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

/* Returns 0 if the pointer is known not to be a live block. */
MTP_ALWAYS_INLINE size_t usable_size(mtpool *pool, const void *block)
{
    size_t size = mtp_hit_small_size(pool, block);
    return likely(size) ? size - pool->store.red_zone : mtpool_usable_size(pool, block);
}

size_t mtp_account_charge_of(const mtpool_account *account, const void *block)
{
    return usable_size(account->pool, block);
}

MTP_ALWAYS_INLINE bool has_room(const mtpool_account *account, size_t live, size_t bytes)
{
    size_t limit = load_relaxed(&account->limit);
    return bytes <= subtract_or_zero(limit, live) || limit == SIZE_MAX;
}

MTP_ALWAYS_INLINE bool charge(mtpool_account *account, const void *block)
{
    size_t bytes = usable_size(account->pool, block);
    size_t live = load_relaxed(&account->live);
    do {
        if (unlikely(!has_room(account, live, bytes)))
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
             size, load_relaxed(&account->live), load_relaxed(&account->limit));
    mtp_blame_account(account);
    return NULL;
}

/* Checks the request before allocating. A request that is certain to exceed the limit must not make
 * the pool grow or run its pressure callback. */
MTP_ALWAYS_INLINE bool admit(mtpool_account *account, size_t size, const char *call)
{
    if (unlikely(!account)) {
        refuse_null(call);
        return false;
    }
    if (unlikely(!has_room(account, load_relaxed(&account->live), size))) {
        refuse(account, size);
        return false;
    }
    return true;
}

/* Handles a block that is over the limit. A large block may only be over because it was rounded up
 * to a size class, so try to shrink it before refusing it. */
static MTP_NOINLINE void *shrink_or_refuse(mtpool_account *account, void *block, size_t size)
{
    mtpool *pool = account->pool;
    if (size > MTP_MAX_SMALL && mtpool_resize(pool, block, size) == MTPOOL_OK &&
        charge(account, block))
        return block;
    mtpool_free(pool, block);
    return refuse(account, size);
}

/* `block` is the pool's result for a request of `size` bytes, and may be NULL. */
MTP_ALWAYS_INLINE void *charge_or_refuse(mtpool_account *account, void *block, size_t size)
{
    return likely(!block || charge(account, block)) ? block
                                                    : shrink_or_refuse(account, block, size);
}

void *mtpool_account_alloc(mtpool_account *account, size_t size)
{
    return admit(account, size, __func__)
               ? charge_or_refuse(account, mtpool_alloc(account->pool, size), size)
               : NULL;
}

/* Returns the size below which the block must not be shrunk. The pool has already validated the
 * request. */
static size_t size_with_padding(const mtpool *pool, size_t size, const mtpool_request *given)
{
    mtpool_request request = {0};
    if (given)
        mtp_read_struct(&request, sizeof request, given, "mtpool_request");
    return request.padding ? mtp_padded_size(pool, size, request.padding) : size;
}

void *mtpool_account_alloc_with(mtpool_account *account, size_t size, const mtpool_request *request)
{
    if (!admit(account, size, __func__))
        return NULL;
    void *block = mtpool_alloc_with(account->pool, size, request);
    return block ? charge_or_refuse(account, block, size_with_padding(account->pool, size, request))
                 : NULL;
}

/* Returns the block if it could be charged, and otherwise frees it. `block` may be NULL. */
static void *charge_or_free(mtpool_account *account, void *block)
{
    if (!block || charge(account, block))
        return block;
    mtpool_free(account->pool, block);
    return NULL;
}

void *mtp_account_try_alloc(mtpool_account *account, size_t size)
{
    return has_room(account, load_relaxed(&account->live), size)
               ? charge_or_free(account, mtp_try_alloc(account->pool, NULL, size))
               : NULL;
}

void *mtp_account_try_alloc_exact(mtpool_account *account, size_t size, size_t alignment)
{
    if (!has_room(account, load_relaxed(&account->live), size) ||
        mtp_check_pool(account->pool, __func__) != MTPOOL_OK)
        return NULL;
    const mtpool_request request = {.alignment = alignment,
                                    .flags = MTP_EXACT_SIZE | MTP_SPECULATIVE | MTP_SILENT};
    return charge_or_free(account, mtp_alloc_with_options(account->pool, size, &request));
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
