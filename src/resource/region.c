/* Regions are bump allocators. Blocks are cut one after another from "pieces", which are ordinary
 * blocks of the pool. They have nothing to do with the pieces of a GPU driver's virtual memory.
 *
 * The list of pieces is stored outside them, because the CPU may be unable to access the memory. A
 * reset frees every piece, so an idle region holds nothing. The thread's cache makes the next
 * pieces cheap to get.
 *
 * A region may belong to an account, which limits the memory of one tenant. The account is charged
 * for whole pieces, so their unused bytes could make it refuse a block long before the blocks reach
 * its limit. Two bounds keep that waste within 3/32 of the limit:
 *
 * - A piece that blocks share is at most 1/32 of the limit, which bounds the unused part of the
 *   newest piece.
 * - The bytes that are lost until the next reset, at the ends of older pieces and by rounding up to
 *   size classes, stay within 1/32 of the limit plus 1/32 of what the region is charged. A block
 *   that would break this bound gets a piece of exactly its own size.
 *
 * A block also gets a piece of its own if the account has no room for another shared one. So a
 * region that is its account's only user can fill over 90% of the limit with blocks. Here a block's
 * size includes any gap that an alignment larger than the pool's leaves before it. */
#include "api/alloc.h"
#include "api/arguments.h"
#include "base/assert.h"
#include "pool/classes.h"
#include "resource/account.h"

#include <string.h>

enum {
    /* Pieces double in size, so that a small region wastes little and a large one needs few. */
    FIRST_PIECE = 4 << 10,
    LARGEST_PIECE = 256 << 10,
    LARGEST_CUT = LARGEST_PIECE / 8, /* a larger block gets a piece of its own */
    FIRST_CAPACITY = 8,
    WASTE_DIVISOR = 32
};

struct mtpool_region {
    uintptr_t next; /* the unused part of the newest piece; both ends have the pool's alignment */
    uintptr_t end;
    size_t granule;      /* the pool's alignment */
    size_t simple_below; /* the fast path's bound on sizes; 0 if the pool pads its blocks */
    mtpool *pool;
    mtpool_account *account;  /* NULL for none */
    uint64_t account_version; /* detects that the account was destroyed: see base/catalog.h */
    size_t charged;           /* the bytes charged to the account */
    size_t lost;              /* the part of `charged` that no block can use */
    size_t piece_size;        /* the size of the next piece */
    size_t count;
    size_t capacity;
    void **pieces;
    void *first_pieces[FIRST_CAPACITY];
};

static MTP_NOINLINE mtpool_status refuse_null(const char *call)
{
    return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the region is NULL", call);
}

static mtpool_region *create(mtpool *pool, mtpool_account *account, const char *call)
{
    if (mtp_check_pool(pool, call) != MTPOOL_OK)
        return NULL;
    mtpool_region *region = mtp_meta_alloc(&pool->meta, sizeof *region);
    if (!region) {
        mtp_set_last_error(pool, call, MTPOOL_OUT_OF_MEMORY);
        return NULL;
    }
    region->granule = pool->alignment;
    region->simple_below = mtp_option(pool, MTP_PADDING) || pool->store.red_zone ? 0 : LARGEST_CUT;
    region->pool = pool;
    region->account = account;
    region->account_version = account ? load_relaxed(&account->entry.version) : 0;
    region->piece_size = FIRST_PIECE;
    region->capacity = FIRST_CAPACITY;
    region->pieces = region->first_pieces;
    return region;
}

mtpool_region *mtpool_region_create(mtpool *pool)
{
    return create(pool, NULL, __func__);
}

mtpool_region *mtpool_account_region_create(mtpool_account *account)
{
    if (account)
        return create(account->pool, account, __func__);
    mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the account is NULL", __func__);
    return NULL;
}

/* ---- The bounds on what an account pays for ---- */

/* Returns 1/32 of the account's limit, which both bounds are built from. */
static size_t share_of_limit(const mtpool_region *region)
{
    return region->account ? load_relaxed(&region->account->limit) / WASTE_DIVISOR : SIZE_MAX;
}

/* Returns the largest size for a shared piece. It is a power of two, because no size class rounds
 * such a size up. */
static size_t largest_piece(const mtpool_region *region)
{
    return (size_t)1 << highest_bit(min_size(share_of_limit(region), LARGEST_PIECE) | 1);
}

/* Whether the lost bytes would stay within their bound if there were `bytes` more of them. */
static bool may_lose(const mtpool_region *region, size_t bytes)
{
    return !region->account ||
           region->lost + bytes <= share_of_limit(region) + region->charged / WASTE_DIVISOR;
}

/* ---- Pieces ---- */

static void free_list(mtpool_region *region)
{
    if (region->pieces != region->first_pieces)
        mtp_meta_free(&region->pool->meta, region->pieces, region->capacity * sizeof(void *));
}

static bool make_room_in_list(mtpool_region *region)
{
    if (region->count < region->capacity)
        return true;
    void **pieces =
        mtp_meta_alloc_dirty(&region->pool->meta, 2 * region->capacity * sizeof(void *));
    if (!pieces)
        return false;
    memcpy(pieces, region->pieces, region->count * sizeof(void *));
    free_list(region);
    region->pieces = pieces;
    region->capacity *= 2;
    return true;
}

/* Appends a piece to the list. `useful` is the number of its bytes that blocks can use. */
static void add_piece(mtpool_region *region, void *piece, size_t useful)
{
    MTP_ASSERT(region->count < region->capacity);
    region->pieces[region->count++] = piece;
    if (!region->account)
        return;
    size_t charge = mtp_account_charge_of(region->account, piece);
    region->charged += charge;
    region->lost += subtract_or_zero(charge, useful);
}

static size_t padded_size(const mtpool_region *region, size_t size)
{
    return mtp_padded_size(region->pool, size, mtp_option(region->pool, MTP_PADDING));
}

/* An ordinary block may be rounded up to a size class, but is faster to get than one of the exact
 * size. So the exact size is asked for only if the rounding could lose too much. */
static void *alloc_own_piece(mtpool_region *region, size_t size, size_t alignment)
{
    const mtpool_request request = {.struct_size = sizeof request, .alignment = alignment};
    if (!region->account)
        return mtpool_alloc_with(region->pool, size, &request);
    size_t most_rounding = size / MTP_STEPS + alignment;
    void *exact = may_lose(region, most_rounding)
                      ? NULL
                      : mtp_account_try_alloc_exact(region->account, size, alignment);
    return exact ? exact : mtpool_account_alloc_with(region->account, size, &request);
}

/* Allocates a block as a piece of its own. */
static void *take_piece(mtpool_region *region, size_t size, size_t alignment)
{
    if (!make_room_in_list(region)) {
        mtp_set_last_error(region->pool, "mtpool_region_alloc", MTPOOL_OUT_OF_MEMORY);
        return NULL;
    }
    void *piece = alloc_own_piece(region, size, alignment);
    if (piece)
        add_piece(region, piece, padded_size(region, size));
    return piece;
}

/* Starts a new piece of at least `least` bytes. A failure sets no error, because the caller's block
 * may still fit as a piece of its own. */
static bool start_piece(mtpool_region *region, size_t least)
{
    size_t largest = largest_piece(region);
    size_t unused = region->end - region->next;
    if (least > largest || !may_lose(region, unused) || !make_room_in_list(region))
        return false;
    while (region->piece_size < least)
        region->piece_size *= 2;
    size_t size = min_size(region->piece_size, largest);
    void *piece = region->account ? mtp_account_try_alloc(region->account, size)
                                  : mtp_try_alloc(region->pool, NULL, size);
    if (!piece) {
        region->piece_size = FIRST_PIECE;
        return false;
    }
    add_piece(region, piece, size);
    region->lost += unused;
    region->next = (uintptr_t)piece;
    region->end = region->next + align_down(size, region->pool->alignment);
    region->piece_size = min_size(2 * size, LARGEST_PIECE);
    return true;
}

/* ---- Blocks ---- */

/* Cuts a block from the newest piece, or returns NULL if there is no room. `size` includes padding.
 * The caller has bounded the request and the alignment by LARGEST_CUT, and padding is bounded too,
 * so the arithmetic cannot overflow. */
MTP_ALWAYS_INLINE void *cut(mtpool_region *region, size_t size, size_t alignment)
{
    uintptr_t block = align_up(region->next, alignment ? alignment : 1);
    if (unlikely(block + size > region->end))
        return NULL;
    region->next = block + size;
    return (void *)block;
}

static MTP_NOINLINE void *alloc_slowly(mtpool_region *region, size_t size, size_t alignment)
{
    if (!region) {
        refuse_null("mtpool_region_alloc");
        return NULL;
    }
    if (alignment & (alignment - 1) || alignment > MTP_LARGEST_UNIT) {
        mtp_fail(MTPOOL_INVALID_ARGUMENT,
                 "mtpool_region_alloc: alignment %zu is not a power of two up to 1T", alignment);
        return NULL;
    }
    /* Only an empty region can outlive its account, and an empty region always takes this path. */
    if (region->account &&
        load_relaxed(&region->account->entry.version) != region->account_version) {
        mtp_fail(MTPOOL_INVALID_ARGUMENT,
                 "mtpool_region_alloc: the region's account has been destroyed");
        return NULL;
    }
    if ((size | alignment) > LARGEST_CUT)
        return take_piece(region, size, alignment);
    size_t padded = padded_size(region, size);
    void *block = cut(region, padded, alignment);
    if (!block && padded + alignment <= LARGEST_CUT && start_piece(region, padded + alignment))
        block = cut(region, padded, alignment);
    return block ? block : take_piece(region, size, alignment);
}

void *mtpool_region_alloc(mtpool_region *region, size_t size, size_t alignment)
{
    /* Size 0 wraps around, and so takes the slow path. */
    void *block = likely(region && ((size - 1) | alignment) < region->simple_below &&
                         !(alignment & (alignment - 1)))
                      ? cut(region, align_up(size, region->granule), alignment)
                      : NULL;
    return likely(block) ? block : alloc_slowly(region, size, alignment);
}

mtpool_status mtpool_region_reset(mtpool_region *region)
{
    if (!region)
        return refuse_null(__func__);
    mtpool_status result = MTPOOL_OK;
    while (region->count) {
        void *piece = region->pieces[--region->count];
        mtpool_status status = region->account ? mtpool_account_free(region->account, piece)
                                               : mtpool_free(region->pool, piece);
        if (status != MTPOOL_OK)
            result = status;
    }
    region->next = region->end = 0;
    region->charged = region->lost = 0;
    region->piece_size = FIRST_PIECE;
    return result;
}

mtpool_status mtpool_region_destroy(mtpool_region *region)
{
    if (!region)
        return refuse_null(__func__);
    mtpool_status status = mtpool_region_reset(region);
    free_list(region);
    mtp_meta_free(&region->pool->meta, region, sizeof *region);
    return status;
}
