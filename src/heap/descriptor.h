/* The allocator of span descriptors.
 *
 * Any thread may read a descriptor through a stale pointer, so their memory stays mapped. But a
 * sweep discards each page whose descriptors are all spare, and the zeroes that it then reads as
 * look like spares too. The sweep first pops all of the page's descriptors, so no other thread can
 * allocate one meanwhile.
 *
 * Processors prefetch neighbouring cache lines, so two threads slow each other down if their
 * descriptors merely share a page. Each page is therefore opened for one arena, the `origin` of its
 * descriptors, and they return to that arena when they are freed. To bound the metadata, an arena
 * adopts other arenas' spares while there are many, or if no page can be opened. Such pages stay
 * shared until a sweep closes them. */
#ifndef MTP_HEAP_DESCRIPTOR_H
#define MTP_HEAP_DESCRIPTOR_H

#include "base/meta.h"
#include "base/wait.h"
#include "heap/owner.h"
#include "heap/span.h"

struct mtp_descriptors {
    struct mtp_meta *meta;
    struct mtp_stack spares[MTP_MAX_ARENAS]; /* by origin */
    struct mtp_stack empty_pages;            /* mapped, but not resident */
    struct mtp_append_list regions;          /* every mapping, for visits */
    _Atomic size_t spare_count;
    _Atomic size_t mapped_bytes;
    _Atomic uint32_t pages_opened; /* seeds the generations in each new page */

    struct mtp_lock sweeping;  /* only ever tried; protects the next field */
    size_t kept_by_last_sweep; /* the spares that the last sweep left */
};

/* Allocates a descriptor for the arena numbered `origin`. Returns NULL for lack of metadata. */
struct mtp_span *mtp_span_create(struct mtp_descriptors *descriptors, unsigned origin);
/* Frees a descriptor, whose `arena` must be 0. */
void mtp_span_destroy(struct mtp_descriptors *descriptors, struct mtp_span *span);

/* Calls `visit` for each descriptor that is in use and whose number is in `numbers`. Returns the
 * total number of descriptors, including spares. The numbering shifts when more are mapped. */
#define MTP_ALL_DESCRIPTORS ((struct mtp_range){0, SIZE_MAX})
size_t mtp_descriptors_visit(struct mtp_descriptors *descriptors, struct mtp_range numbers,
                             void (*visit)(void *context, struct mtp_span *span), void *context);

/* Discards the pages that hold only spares, if enough have become spare since the last sweep. */
void mtp_descriptors_sweep(struct mtp_descriptors *descriptors);

#endif
