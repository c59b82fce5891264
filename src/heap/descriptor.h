/* The memory for span descriptors. It stays mapped, since any thread may read a stale pointer to
 * one. But a page with none in use goes back to the kernel, and reads as spares. The sweeper
 * closes a page only when it has popped all its descriptors, so nobody can take one meanwhile.
 *
 * A processor prefetches the neighbours of a line, so two threads slow each other down if their
 * descriptors merely share a page. Each page is therefore opened for one arena, the `origin` of its
 * descriptors. Only that arena keeps it as a spare. To bound the metadata, an arena adopts the
 * spares of others while many are spare, or if no page can be opened. Those pages are then shared
 * until a sweep closes them. */
#ifndef MTP_HEAP_DESCRIPTOR_H
#define MTP_HEAP_DESCRIPTOR_H

#include "base/meta.h"
#include "base/wait.h"
#include "heap/owner.h"
#include "heap/span.h"

struct mtp_descriptors {
    struct mtp_meta *meta;
    struct mtp_stack spares[MTP_MAX_ARENAS]; /* by origin */
    struct mtp_stack empty_pages;
    struct mtp_append_list regions;
    _Atomic size_t spare_count;
    _Atomic size_t mapped_bytes;
    _Atomic uint32_t pages_opened;

    struct mtp_lock sweeping;
    size_t kept_by_last_sweep;
};

/* NULL for lack of metadata. */
struct mtp_span *mtp_span_create(struct mtp_descriptors *descriptors, unsigned origin);
void mtp_span_destroy(struct mtp_descriptors *descriptors, struct mtp_span *span);

/* Calls `visit` for each descriptor that stands for a span at the moment, among those whose numbers
 * are in a range. Returns how many there are in all. The numbers shift as more are mapped. */
#define MTP_ALL_DESCRIPTORS ((struct mtp_range){0, SIZE_MAX})
size_t mtp_descriptors_visit(struct mtp_descriptors *descriptors, struct mtp_range numbers,
                             void (*visit)(void *context, struct mtp_span *span), void *context);

/* Gives pages back, if enough descriptors have become spare since the last time. */
void mtp_descriptors_sweep(struct mtp_descriptors *descriptors);

#endif
