/* From an address to its block: the division by a reciprocal, and the search of the map. Nothing
 * reads a block, so the addresses are made up. */
#include "slab/slab.h"
#include "support/tap.h"

/* Slabs that start here run on into the next leaf of the map. */
#define BASE (((uintptr_t)0x7f00 << MTP_LEAF_BITS) - MTP_PAGE)
#define PAGE(number) (BASE + (number) * (uintptr_t)MTP_PAGE)

static struct mtp_meta meta;
static struct mtp_map map;

static void open_map(void)
{
    mtp_map_init(&map);
    CHECK(mtp_map_cover(&map, &meta, BASE - MTP_PAGE, PAGE(64), NULL));
}

static void publish_slab(struct mtp_span *span, unsigned size_class)
{
    span->base = BASE;
    span->size = mtp_slab_size(size_class);
    mtp_slab_publish(&map, span, size_class, (uint32_t)mtp_slab_blocks(size_class), NULL, span);
}

static void publish_block(struct mtp_span *span, uintptr_t start, uintptr_t end)
{
    span->base = start;
    span->size = end - start;
    CHECK(mtp_block_publish(&map, &meta, span, MTP_NO_CLASS));
}

/* `size_class` is that of the address's page. */
static bool starts_block(const struct mtp_span *span, unsigned size_class, uintptr_t address,
                         size_t *index)
{
    return mtp_block_index(span, map.reciprocals[size_class], address, index);
}

static void the_reciprocal_divides_every_offset_of_every_class(void)
{
    static struct mtp_span span;
    open_map();
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        size_t size = mtp_class_size(size_class);
        size_t extent = size * mtp_slab_blocks(size_class);
        publish_slab(&span, size_class);
        for (uintptr_t address = BASE - MTP_PAGE; address < mtp_span_end(&span) + MTP_PAGE;
             address++) {
            size_t offset = address - BASE;
            size_t index;
            CHECK_EQ(starts_block(&span, size_class, address, &index),
                     offset < extent && offset % size == 0);
            CHECK(offset >= extent || index == offset / size);
        }
        mtp_slab_unpublish(&map, &span);
    }
}

static void a_large_block_has_one_index(void)
{
    static struct mtp_span span;
    size_t index;
    open_map();
    publish_block(&span, BASE + 256, PAGE(3));
    for (uintptr_t address = BASE; address < PAGE(4); address++)
        CHECK_EQ(starts_block(&span, MTP_NO_CLASS, address, &index), address == span.base);
    for (unsigned bit = 0; bit < 64; bit++)
        CHECK(!starts_block(&span, MTP_NO_CLASS, span.base ^ (uintptr_t)1 << bit, &index));
    CHECK(starts_block(&span, MTP_NO_CLASS, span.base, &index));
    CHECK_EQ(index, 0);
    mtp_block_unpublish(&map, &span);
    CHECK(!starts_block(&span, MTP_NO_CLASS, span.base, &index));
}

/* The free of a short block reads its neighbour's descriptor, which may have become a slab's. */
static void a_slab_claims_no_address_elsewhere(void)
{
    static struct mtp_span span;
    size_t index;
    open_map();
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        publish_slab(&span, size_class);
        for (unsigned bit = highest_bit(span.size) + 1; bit < 64; bit++) {
            CHECK(!starts_block(&span, MTP_NO_CLASS, BASE + ((uintptr_t)1 << bit), &index));
            CHECK(!starts_block(&span, size_class, BASE + ((uintptr_t)1 << bit), &index));
        }
        mtp_slab_unpublish(&map, &span);
    }
}

static void both_ends_of_every_small_block_lead_to_it(void)
{
    static struct mtp_span span;
    struct mtp_block block;
    open_map();
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        size_t size = mtp_class_size(size_class);
        size_t blocks = mtp_slab_blocks(size_class);
        publish_slab(&span, size_class);
        for (size_t end = 0; end < 2 * blocks; end++) {
            uintptr_t start = BASE + end / 2 * size;
            CHECK(mtp_block_find(&map, start + end % 2 * (size - 1), &block));
            CHECK_EQ(block.address, start);
            CHECK_EQ(block.index, end / 2);
        }
        CHECK(!mtp_block_find(&map, BASE + blocks * size, &block));
        mtp_slab_unpublish(&map, &span);
        CHECK(!mtp_block_find(&map, BASE, &block));
    }
}

/* Long blocks, and more short ones to a page than one node of its extras holds. */
static void heap_blocks_are_found_among_any_neighbours(void)
{
    static struct mtp_span spans[40];
    open_map();
    uintptr_t end = BASE;
    for (size_t i = 0; i < countof(spans); i++) {
        publish_block(&spans[i], end, end + (i % 19 ? 16 * (i + 1) : 3 * MTP_PAGE + 48));
        end = mtp_span_end(&spans[i]);
    }
    for (size_t i = 0; i < countof(spans); i += 3)
        mtp_block_unpublish(&map, &spans[i]);

    for (size_t i = 0; i < countof(spans); i++) {
        for (uintptr_t address = spans[i].base; address < mtp_span_end(&spans[i]); address += 5) {
            struct mtp_block block;
            bool found = mtp_block_find(&map, address, &block);
            CHECK_EQ(found ? block.span : NULL, i % 3 ? &spans[i] : NULL);
        }
    }
}

static void a_long_block_is_found_after_a_shorter_one(void)
{
    static struct mtp_span shorter;
    static struct mtp_span longer;
    open_map();
    CHECK(mtp_map_cover(&map, &meta, BASE, PAGE(1024), NULL));
    publish_block(&shorter, PAGE(0), PAGE(20));
    publish_block(&longer, PAGE(20), PAGE(1024));
    for (unsigned page = 0; page < 1024; page++) {
        struct mtp_block block;
        CHECK(mtp_block_find(&map, PAGE(page), &block));
        CHECK(block.span == (page < 20 ? &shorter : &longer));
    }
}

/* A search may load a neighbour's entry just before that descriptor moves to a lower address. */
static void a_stale_neighbour_does_not_hide_a_block(void)
{
    static struct mtp_span wanted;
    static struct mtp_span neighbour;
    open_map();
    publish_block(&wanted, PAGE(2), PAGE(4) + 256);
    publish_block(&neighbour, PAGE(0), PAGE(1));
    store_relaxed(&mtp_map_leaf(&map, PAGE(4))->spans[mtp_page_index(PAGE(4))], &neighbour);

    struct mtp_block block;
    CHECK(mtp_block_find(&map, PAGE(4) + 255, &block));
    CHECK(block.span == &wanted);
}

TAP_MAIN(TAP_CASE(the_reciprocal_divides_every_offset_of_every_class),
         TAP_CASE(a_large_block_has_one_index), TAP_CASE(a_slab_claims_no_address_elsewhere),
         TAP_CASE(both_ends_of_every_small_block_lead_to_it),
         TAP_CASE(heap_blocks_are_found_among_any_neighbours),
         TAP_CASE(a_long_block_is_found_after_a_shorter_one),
         TAP_CASE(a_stale_neighbour_does_not_hide_a_block))
