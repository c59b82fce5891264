/* The memory for span descriptors. It stays mapped, since any thread may read a stale pointer to
 * one. But a page with none in use goes back to the kernel, and reads as spares. The sweeper
 * closes a page only when it has popped all its descriptors, so nobody can take one meanwhile. */
#ifndef MTP_HEAP_DESCRIPTOR_H
#define MTP_HEAP_DESCRIPTOR_H

#include "arena/span.h"
#include "base/meta.h"
#include "base/wait.h"

struct mtp_descriptors {
    struct mtp_meta *meta;
    struct mtp_stack spare;
    struct mtp_stack empty_pages;
    _Atomic size_t spare_count;
    _Atomic size_t mapped_bytes;
    _Atomic uint32_t pages_opened;

    struct mtp_lock sweeping;
    size_t kept_by_last_sweep;
};

/* NULL for lack of metadata. */
struct mtp_span *mtp_span_create(struct mtp_descriptors *descriptors);
void mtp_span_destroy(struct mtp_descriptors *descriptors, struct mtp_span *span);

/* Gives pages back, if enough descriptors have become spare since the last time. */
void mtp_descriptors_sweep(struct mtp_descriptors *descriptors);

#endif
