/* A domain is the shared memory of a pool: its heaps, and the slabs cut from them.
 *
 * Slabs that get huge pages have a second heap to themselves, which keeps those pages dense. */
#ifndef MTP_SLAB_DOMAIN_H
#define MTP_SLAB_DOMAIN_H

#include "chunk/store.h"
#include "slab/slab.h"

enum {
    MTP_MOST_HEAPS = 2
};

struct mtp_domain {
    struct mtp_heap heaps[MTP_MOST_HEAPS];
    struct mtp_slabs slabs;
};

struct mtp_domain_settings {
    bool is_virtual;
    bool has_reserve;
    bool is_on_nodes;
    bool slabs_apart;
    bool tracked; /* small blocks keep states */
};

/* `domain` is zeroed. False for lack of metadata. */
bool mtp_domain_init(struct mtp_domain *domain, struct mtp_store *store,
                     struct mtp_domain_settings settings);

/* The heap for everything but those slabs. */
static inline struct mtp_heap *mtp_domain_heap(struct mtp_domain *domain)
{
    return domain->heaps;
}

static inline bool mtp_domain_has_slabs_apart(const struct mtp_domain *domain)
{
    return domain->slabs.heap != domain->heaps;
}

#define MTP_FOR_EACH_HEAP(each, domain)                                                            \
    for (struct mtp_heap * (each) = (domain)->heaps; (each) <= (domain)->slabs.heap; (each)++)

/* Merges holes across arenas. */
void mtp_domain_gather(struct mtp_domain *domain);
/* Offers again the holes and slabs that a drain has set aside. */
void mtp_domain_stop_withholding(struct mtp_domain *domain);
size_t mtp_domain_taken_bytes(struct mtp_domain *domain);

/* With --enable-debug, aborts unless every heap passes its check. */
void mtp_domain_assert_sound(struct mtp_domain *domain);

#endif
