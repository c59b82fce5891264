/* A thread is in transit while it has free memory in its hands outside its own cache, where no
 * search can find it, or is getting or returning memory. A request waits for the transits that are
 * under way before it fails. A back end may call another pool, so a thread's transits nest. */
#ifndef MTP_CHUNK_TRANSIT_H
#define MTP_CHUNK_TRANSIT_H

#include "chunk/store.h"

struct mtp_transit {
    struct mtp_store *store;
    struct mtp_transit *outer;
    unsigned side;
    uint32_t generation; /* of the process */
};

void mtp_transit_begin(struct mtp_store *store, struct mtp_transit *transit);
void mtp_transit_end(struct mtp_transit *transit);
/* Whether the calling thread is in one for this store or, with NULL, for any. */
bool mtp_is_in_transit(const struct mtp_store *store);

#endif
