/* A lock-free allocator for the library's own records (metadata), with memory straight from the
 * kernel.
 *
 * A new record is cut from a mapped region with one atomic add, and a freed record goes on a stack
 * for its size. Nothing is unmapped before mtp_meta_destroy(), so it is always safe to read through
 * a stale pointer to a record. The lock-free stacks rely on that. Records are whole cache lines, to
 * avoid false sharing. */
#ifndef MTP_BASE_META_H
#define MTP_BASE_META_H

#include "base/error.h"
#include "base/size_class.h"
#include "base/stack.h"

enum {
    MTP_META_MAX_BITS = 30
};

struct mtp_meta_region;

/* A zeroed struct is a valid, empty allocator. */
struct mtp_meta {
    struct mtp_stack unused[MTP_STEPS_UP_TO(MTP_META_MAX_BITS) + 1];
    _Atomic(struct mtp_meta_region *) current;
    struct mtp_mpsc_stack regions;
    _Atomic size_t bytes; /* all records ever cut, plus the used parts of sparse tables */
};

/* The allocator for records that belong to no pool, such as those of threads and devices. */
extern struct mtp_meta mtp_process_meta;

/* The allocator itself. These return NULL if the kernel has no more memory. They note no cause,
 * because error.c keeps its texts in this memory. Other code uses the wrappers below. */
void *mtp_meta_try_alloc(struct mtp_meta *meta, size_t size, bool zeroed);
void *mtp_meta_try_alloc_sparse(struct mtp_meta *meta, size_t size);

/* Returns `record`, and notes the cause if it is NULL. Users of mtp_process_meta note their own. */
static inline void *mtp_meta_check(const struct mtp_meta *meta, void *record, size_t size)
{
    if (unlikely(!record) && meta != &mtp_process_meta)
        mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for %zu bytes of metadata", size);
    return record;
}

/* Returns a zeroed record, or NULL. */
static inline void *mtp_meta_alloc(struct mtp_meta *meta, size_t size)
{
    return mtp_meta_check(meta, mtp_meta_try_alloc(meta, size, true), size);
}

/* Returns a record that may still have the contents of its previous use, or NULL. */
static inline void *mtp_meta_alloc_dirty(struct mtp_meta *meta, size_t size)
{
    return mtp_meta_check(meta, mtp_meta_try_alloc(meta, size, false), size);
}

/* Returns a zeroed table in a mapping of its own, or NULL. The table cannot be freed. Only the
 * pages that are touched take memory, so the caller adds the parts that it uses to `bytes`. */
static inline void *mtp_meta_alloc_sparse(struct mtp_meta *meta, size_t size)
{
    return mtp_meta_check(meta, mtp_meta_try_alloc_sparse(meta, size), size);
}

/* `size` must be the size that the record was allocated with. */
void mtp_meta_free(struct mtp_meta *meta, void *record, size_t size);
/* Unmaps all records and tables. No thread may use any of them afterwards. */
void mtp_meta_destroy(struct mtp_meta *meta);

#endif
