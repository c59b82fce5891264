/* Regions: blocks are cut, one after another, from pieces that come from the pool.
 *
 * The list of pieces is kept apart from them, as it is for any memory that may be a device's. A
 * reset frees them all, so an idle region holds nothing, and the thread's cache makes the next ones
 * cheap. */
#include "api/alloc.h"
#include "api/arguments.h"
#include "pool/classes.h"

#include <mtpool/resource.h>

#include <string.h>

enum {
    /* Pieces double from the first to the largest, so a short request wastes little and a long one
     * takes few. */
    FIRST_PIECE = 4 << 10,
    LARGEST_PIECE = 256 << 10,
    LARGEST_CUT = LARGEST_PIECE / 8, /* a larger block is a piece of its own */
    FIRST_CAPACITY = 8
};

struct mtpool_region {
    uintptr_t next; /* what is left of the newest piece; both are aligned for the pool */
    uintptr_t end;
    size_t granule;      /* the pool's alignment */
    size_t simple_below; /* such sizes need only rounding to that; 0 if the pool pads them */
    mtpool *pool;
    size_t piece_size; /* of the next one */
    size_t count;
    size_t capacity;
    void **pieces;
    void *first_pieces[FIRST_CAPACITY];
};

static MTP_NOINLINE mtpool_status refuse_null(const char *call)
{
    return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the region is NULL", call);
}

mtpool_region *mtpool_region_create(mtpool *pool)
{
    if (mtp_check_pool(pool, __func__) != MTPOOL_OK)
        return NULL;
    mtpool_region *region = mtp_meta_alloc(&pool->meta, sizeof *region);
    if (!region) {
        mtp_conclude(pool, __func__, MTPOOL_OUT_OF_MEMORY);
        return NULL;
    }
    region->granule = pool->alignment;
    region->simple_below = mtp_option(pool, MTP_PADDING) || pool->store.red_zone ? 0 : LARGEST_CUT;
    region->pool = pool;
    region->piece_size = FIRST_PIECE;
    region->capacity = FIRST_CAPACITY;
    region->pieces = region->first_pieces;
    return region;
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

static void *take_piece(mtpool_region *region, size_t size, size_t alignment)
{
    mtpool *pool = region->pool;
    if (!make_room_in_list(region)) {
        mtp_conclude(pool, "mtpool_region_alloc", MTPOOL_OUT_OF_MEMORY);
        return NULL;
    }
    void *piece = alignment <= pool->alignment
                      ? mtpool_alloc(pool, size)
                      : mtpool_alloc_with(pool, size,
                                          &(mtpool_request){.struct_size = sizeof(mtpool_request),
                                                            .alignment = alignment});
    if (piece)
        region->pieces[region->count++] = piece;
    return piece;
}

/* A failure is not the caller's, since its block alone may still fit. */
static bool start_piece(mtpool_region *region, size_t least)
{
    while (region->piece_size < least)
        region->piece_size *= 2;
    size_t size = region->piece_size;
    void *piece = make_room_in_list(region) ? mtp_try_alloc(region->pool, NULL, size) : NULL;
    if (!piece) {
        region->piece_size = FIRST_PIECE;
        return false;
    }
    region->pieces[region->count++] = piece;
    region->next = (uintptr_t)piece;
    region->end = region->next + align_down(size, region->pool->alignment);
    region->piece_size = min_size(2 * size, LARGEST_PIECE);
    return true;
}

/* ---- Blocks ---- */

/* Both are at most LARGEST_CUT, and `size` is padded. NULL if the piece has no room. */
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
    if (alignment & (alignment - 1)) {
        mtp_fail(MTPOOL_INVALID_ARGUMENT,
                 "mtpool_region_alloc: alignment %zu is not a power of two", alignment);
        return NULL;
    }
    if ((size | alignment) > LARGEST_CUT)
        return take_piece(region, size, alignment);
    size_t padded = mtp_padded_size(region->pool, size, mtp_option(region->pool, MTP_PADDING));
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
        mtpool_status status = mtpool_free(region->pool, region->pieces[--region->count]);
        if (status != MTPOOL_OK)
            result = status;
    }
    region->next = region->end = 0;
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
