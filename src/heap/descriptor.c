/* Allocating, visiting and sweeping span descriptors: see descriptor.h. */
#include "heap/descriptor.h"

#include "base/os.h"
#include "base/tuning.h"

/* A run of empty pages. The record is separate, since a link in a page would make it resident. */
struct empty_pages {
    struct mtp_link link;
    char *first;
    size_t count;
};

/* The header of a mapping. Its descriptors start at the next page boundary. */
struct region {
    struct mtp_link link;
    struct mtp_span *first;
    size_t count;
};

void mtp_span_destroy(struct mtp_descriptors *descriptors, struct mtp_span *span)
{
    MTP_ASSERT(!load_relaxed(&span->arena));
    add_relaxed(&descriptors->spare_count, 1);
    mtp_stack_push(&descriptors->spares[span->origin], &span->link);
}

/* Maps a new region, about half as large as all earlier ones together. */
static struct empty_pages *map_pages(struct mtp_descriptors *descriptors)
{
    size_t size =
        align_up(load_relaxed(&descriptors->mapped_bytes) / 2 + 1, MTP_LEAST_DESCRIPTOR_REGION);
    struct empty_pages *pages = mtp_meta_alloc(descriptors->meta, sizeof *pages);
    struct region *region =
        pages ? mtp_meta_alloc_sparse(descriptors->meta, size + mtp_os_page_size()) : NULL;
    if (!region) {
        if (pages)
            mtp_meta_free(descriptors->meta, pages, sizeof *pages);
        return NULL;
    }
    pages->first = (char *)align_up((uintptr_t)(region + 1), mtp_os_page_size());
    region->first = (struct mtp_span *)(void *)pages->first;
    region->count = size / sizeof(struct mtp_span);
    mtp_append_list_add(&descriptors->regions, &region->link);
    pages->count = size / mtp_os_page_size();
    add_relaxed(&descriptors->mapped_bytes, size);
    return pages;
}

/* Turns an empty page into spares for an arena, and returns one of them, or NULL. */
static struct mtp_span *open_page(struct mtp_descriptors *descriptors, unsigned origin)
{
    struct mtp_link *link = mtp_stack_pop(&descriptors->empty_pages);
    struct empty_pages *pages =
        link ? container_of(link, struct empty_pages, link) : map_pages(descriptors);
    if (!pages)
        return NULL;
    struct mtp_span *spans = (struct mtp_span *)(void *)pages->first;
    pages->first += mtp_os_page_size();
    if (--pages->count)
        mtp_stack_push(&descriptors->empty_pages, &pages->link);
    else
        mtp_meta_free(descriptors->meta, pages, sizeof *pages);
    add_relaxed(&descriptors->meta->bytes, mtp_os_page_size());

    /* Discarding the page reset its generations, but a reader may still remember an old one. Start
     * from a value that differs for each opening, so that the reader is very unlikely to see a
     * match. */
    uint32_t generation = (add_relaxed(&descriptors->pages_opened, 1) + 1) * UINT32_C(0x9e3779b9);
    for (size_t i = mtp_os_page_size() / sizeof *spans; i-- > 0;) {
        store_relaxed(&spans[i].generation, generation);
        spans[i].origin = (uint8_t)origin;
        if (i)
            mtp_span_destroy(descriptors, &spans[i]);
    }
    return spans;
}

static struct mtp_span *pop_spare(struct mtp_descriptors *descriptors, unsigned origin)
{
    struct mtp_link *link = mtp_stack_pop(&descriptors->spares[origin]);
    if (!link)
        return NULL;
    sub_relaxed(&descriptors->spare_count, 1);
    return container_of(link, struct mtp_span, link);
}

/* Takes a spare from any arena, and changes its origin. */
static struct mtp_span *adopt_spare(struct mtp_descriptors *descriptors, unsigned origin)
{
    for (unsigned other = 0; other < MTP_MAX_ARENAS; other++) {
        struct mtp_span *span = pop_spare(descriptors, other);
        if (span) {
            span->origin = (uint8_t)origin;
            return span;
        }
    }
    return NULL;
}

struct mtp_span *mtp_span_create(struct mtp_descriptors *descriptors, unsigned origin)
{
    struct mtp_span *span = pop_spare(descriptors, origin);
    if (!span && load_relaxed(&descriptors->spare_count) >= MTP_SPARES_TO_SWEEP)
        span = adopt_spare(descriptors, origin);
    if (!span)
        span = open_page(descriptors, origin);
    return span ? span : adopt_spare(descriptors, origin);
}

size_t mtp_descriptors_visit(struct mtp_descriptors *descriptors, struct mtp_range numbers,
                             void (*visit)(void *context, struct mtp_span *span), void *context)
{
    size_t count = 0;
    for (struct mtp_link *link = mtp_append_list_first(&descriptors->regions); link;
         link = link->next) {
        const struct region *region = container_of(link, struct region, link);
        size_t end = min_size(subtract_or_zero(numbers.end, count), region->count);
        /* The load pairs with the store in mtp_span_begin(). */
        for (size_t i = subtract_or_zero(numbers.start, count); i < end; i++)
            if (load_acquire(&region->first[i].arena))
                visit(context, &region->first[i]);
        count += region->count;
    }
    return count;
}

/* ---- Sweeping ---- */

static struct mtp_span *first_in_page(const struct mtp_link *spare)
{
    return (struct mtp_span *)align_down((uintptr_t)spare, mtp_os_page_size());
}

static void close_page(struct mtp_descriptors *descriptors, struct empty_pages *page)
{
    mtp_os_discard_zeroes(page->first, mtp_os_page_size());
    sub_relaxed(&descriptors->meta->bytes, mtp_os_page_size());
    mtp_stack_push(&descriptors->empty_pages, &page->link);
}

/* Pops up to `most` spares, closes each page whose descriptors are all among them, and pushes the
 * others back. It counts them in `swept_in_page` of each page's first descriptor. Only the sweep
 * uses that field, so it may do so even while that descriptor is in use. */
static void sweep(struct mtp_descriptors *descriptors, size_t most)
{
    const uint32_t whole_page = (uint32_t)(mtp_os_page_size() / sizeof(struct mtp_span));
    struct mtp_link *spares = NULL;
    for (unsigned origin = 0; origin < MTP_MAX_ARENAS; origin++) {
        for (struct mtp_span *span; most && (span = pop_spare(descriptors, origin)); most--) {
            first_in_page(&span->link)->swept_in_page = 0;
            mtp_list_push(&spares, &span->link);
        }
    }
    struct mtp_link *empty = NULL;
    for (struct mtp_link *link = spares; link; link = link->next) {
        struct mtp_span *first = first_in_page(link);
        if (++first->swept_in_page < whole_page)
            continue;
        struct empty_pages *page = mtp_meta_alloc(descriptors->meta, sizeof *page);
        if (page) {
            *page = (struct empty_pages){.first = (char *)first, .count = 1};
            mtp_list_push(&empty, &page->link);
        } else {
            first->swept_in_page = 0;
        }
    }
    for (struct mtp_link *link; (link = mtp_list_pop(&spares));)
        if (first_in_page(link)->swept_in_page < whole_page)
            mtp_span_destroy(descriptors, container_of(link, struct mtp_span, link));
    for (struct mtp_link *link; (link = mtp_list_pop(&empty));)
        close_page(descriptors, container_of(link, struct empty_pages, link));
}

void mtp_descriptors_sweep(struct mtp_descriptors *descriptors)
{
    if (load_relaxed(&descriptors->spare_count) < MTP_SPARES_TO_SWEEP ||
        !mtp_try_lock(&descriptors->sweeping))
        return;
    /* A sweep visits every spare, so it is worthwhile only if a good share of them are new. */
    size_t spares = load_relaxed(&descriptors->spare_count);
    size_t kept = descriptors->kept_by_last_sweep =
        min_size(descriptors->kept_by_last_sweep, spares);
    if (spares - kept > kept / 8) {
        sweep(descriptors, spares);
        descriptors->kept_by_last_sweep = load_relaxed(&descriptors->spare_count);
    }
    mtp_unlock(&descriptors->sweeping);
}
