/* The memory for span descriptors. It stays mapped, since any thread may read a stale pointer to
 * one. But a page with none in use goes back to the kernel, and reads as spares. The sweeper
 * closes a page only when it has popped all its descriptors, so nobody can take one meanwhile.
 *
 * A processor prefetches the neighbours of a line, so two threads slow each other down if their
 * descriptors merely share a page. Each page is therefore opened for one arena, the `origin` of its
 * descriptors. One whose span ends in another arena waits among that arena's strays, and goes back
 * when it next sheds. To bound the metadata, an arena adopts the spares of others while many are
 * spare, or if no page can be opened. Those pages are then shared until a sweep closes them. */
#ifndef MTP_HEAP_DESCRIPTOR_H
#define MTP_HEAP_DESCRIPTOR_H

#include "arena/claimant.h"
#include "arena/span.h"
#include "base/meta.h"
#include "base/wait.h"

struct mtp_descriptors {
    struct mtp_meta *meta;
    struct mtp_stack spares[MTP_MAX_ARENAS]; /* by origin */
    struct mtp_stack empty_pages;
    _Atomic size_t spare_count;
    _Atomic size_t mapped_bytes;
    _Atomic uint32_t pages_opened;

    struct mtp_lock sweeping;
    size_t kept_by_last_sweep;
};

/* NULL for lack of metadata. */
struct mtp_span *mtp_span_create(struct mtp_descriptors *descriptors, unsigned origin);
void mtp_span_destroy(struct mtp_descriptors *descriptors, struct mtp_span *span);

/* Gives pages back, if enough descriptors have become spare since the last time. */
void mtp_descriptors_sweep(struct mtp_descriptors *descriptors);

#endif
