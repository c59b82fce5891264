/* Memory for the library's own records, straight from the kernel and lock-free.
 *
 * Nothing is unmapped before mtp_meta_destroy(), so a stale pointer to a record can always be
 * read, which is also what a pop from the stacks of freed ones needs. A fresh record is cut from a
 * region by one atomic add. Records are whole cache lines, so two owners never share one. */
#ifndef MTP_BASE_META_H
#define MTP_BASE_META_H

#include "base/size_class.h"
#include "base/stack.h"

enum {
    MTP_META_MAX_BITS = 30
};

struct mtp_meta_region;

/* All zeroes is an empty one. */
struct mtp_meta {
    struct mtp_stack unused[MTP_STEPS_UP_TO(MTP_META_MAX_BITS) + 1];
    _Atomic(struct mtp_meta_region *) current;
    struct mtp_mpsc_stack regions;
    _Atomic size_t bytes; /* records ever handed out, and the parts of tables in use */
};

/* For records that outlive pools: those of threads. */
extern struct mtp_meta mtp_process_meta;

/* These give NULL, with the cause noted, when the kernel has no more. */
void *mtp_meta_alloc(struct mtp_meta *meta, size_t size);
void *mtp_meta_alloc_dirty(struct mtp_meta *meta, size_t size);
/* A zeroed table that is never freed. The caller adds the parts that it uses to `bytes`. */
void *mtp_meta_alloc_sparse(struct mtp_meta *meta, size_t size);

void mtp_meta_free(struct mtp_meta *meta, void *record, size_t size);
void mtp_meta_destroy(struct mtp_meta *meta);

#endif
