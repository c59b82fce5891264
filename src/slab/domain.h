/* A domain is the part of a pool's memory that all threads share: its heaps, and the slabs that are
 * cut from them.
 *
 * Small blocks may have a second heap to themselves. On the host, that keeps huge pages densely
 * used. On a GPU, it prevents one small block from keeping a large chunk allocated. */
#ifndef MTP_SLAB_DOMAIN_H
#define MTP_SLAB_DOMAIN_H

#include "chunk/store.h"
#include "slab/slab.h"

struct mtp_domain {
    struct mtp_heap heaps[MTP_MOST_HEAPS];
    struct mtp_slabs slabs;
    /* The size of the largest span, other than a slab, that the second heap serves. */
    size_t second_heap_max_size;
};

/* Which blocks come from the second heap. */
enum mtp_kept_apart {
    MTP_NOTHING_APART,  /* there is no second heap */
    MTP_SLABS_APART,    /* slabs whose blocks fit in a page */
    MTP_CACHEABLE_APART /* all blocks of up to MTP_MAX_CACHED */
};

struct mtp_domain_settings {
    bool is_virtual;
    bool has_reserve;
    bool is_on_nodes;
    enum mtp_kept_apart apart;
    bool tracked; /* small blocks have states: see entry.h */
};

/* Initializes a domain that the caller has zeroed. Returns false if metadata runs out. */
bool mtp_domain_init(struct mtp_domain *domain, struct mtp_store *store,
                     struct mtp_domain_settings settings);

/* Returns the first heap, which serves every block that is not kept apart. */
static inline struct mtp_heap *mtp_domain_heap(struct mtp_domain *domain)
{
    return domain->heaps;
}

/* Returns the heap that serves a span of this size, unless the span is for a slab. */
static inline struct mtp_heap *mtp_domain_heap_for(struct mtp_domain *domain, size_t size)
{
    return &domain->heaps[size <= domain->second_heap_max_size];
}

/* Whether the second heap is meant only for slabs. A request that has run out may also take a hole
 * there. */
static inline bool mtp_domain_has_slabs_apart(const struct mtp_domain *domain)
{
    return domain->slabs.heap != domain->slabs.other_heap;
}

/* Visits the heaps in use. The last of them is always `slabs.heap`. */
#define MTP_FOR_EACH_HEAP(each, domain)                                                            \
    for (struct mtp_heap * (each) = (domain)->heaps; (each) <= (domain)->slabs.heap; (each)++)

/* Calls mtp_heap_gather() for each heap, so that holes in different arenas merge. */
void mtp_domain_gather(struct mtp_domain *domain);
/* Makes the holes and slabs that a drain has quarantined available again. */
void mtp_domain_end_quarantine(struct mtp_domain *domain);
/* Calls mtp_heap_finish_epoch() for each heap. */
void mtp_domain_finish_epoch(struct mtp_domain *domain, struct mtp_owner *owner, uint32_t epoch);
/* Returns the sum of mtp_heap_taken_bytes() over the heaps. */
size_t mtp_domain_taken_bytes(struct mtp_domain *domain);

/* With --enable-debug, aborts unless every heap passes its check. */
void mtp_domain_assert_sound(struct mtp_domain *domain);

#endif
