/* A domain is the shared memory of a pool: its heaps, and the slabs cut from them.
 *
 * Small blocks may have a second heap to themselves. On the host that keeps huge pages dense. On a
 * GPU it stops a scalar from keeping a large chunk in use. */
#ifndef MTP_SLAB_DOMAIN_H
#define MTP_SLAB_DOMAIN_H

#include "chunk/store.h"
#include "slab/slab.h"

struct mtp_domain {
    struct mtp_heap heaps[MTP_MOST_HEAPS];
    struct mtp_slabs slabs;
    size_t largest_apart; /* of the spans, other than slabs, that the second heap serves */
};

/* What the second heap has. */
enum mtp_kept_apart {
    MTP_NOTHING_APART,
    MTP_SLABS_APART,    /* those whose blocks fit a page */
    MTP_CACHEABLE_APART /* all blocks of up to MTP_MAX_CACHED */
};

struct mtp_domain_settings {
    bool is_virtual;
    bool has_reserve;
    bool is_on_nodes;
    enum mtp_kept_apart apart;
    bool tracked; /* small blocks keep states */
};

/* `domain` is zeroed. False for lack of metadata. */
bool mtp_domain_init(struct mtp_domain *domain, struct mtp_store *store,
                     struct mtp_domain_settings settings);

/* The first heap, which has all the large blocks. */
static inline struct mtp_heap *mtp_domain_heap(struct mtp_domain *domain)
{
    return domain->heaps;
}

/* For a span that is no slab. */
static inline struct mtp_heap *mtp_domain_heap_for(struct mtp_domain *domain, size_t size)
{
    return &domain->heaps[size <= domain->largest_apart];
}

static inline bool mtp_domain_has_slabs_apart(const struct mtp_domain *domain)
{
    return domain->slabs.heap != domain->slabs.other_heap;
}

#define MTP_FOR_EACH_HEAP(each, domain)                                                            \
    for (struct mtp_heap * (each) = (domain)->heaps; (each) <= (domain)->slabs.heap; (each)++)

/* Merges holes across arenas. */
void mtp_domain_gather(struct mtp_domain *domain);
/* Offers again the holes and slabs that a drain has set aside. */
void mtp_domain_end_quarantine(struct mtp_domain *domain);
/* As mtp_heap_finish_epoch(). */
void mtp_domain_finish_epoch(struct mtp_domain *domain, struct mtp_owner *owner, uint32_t epoch);
size_t mtp_domain_taken_bytes(struct mtp_domain *domain);

/* With --enable-debug, aborts unless every heap passes its check. */
void mtp_domain_assert_sound(struct mtp_domain *domain);

#endif
