/* A thread is in flight while it has free memory in its hands outside its own cache, where no
 * search can find it, or is getting or returning memory. A request waits for the transits that are
 * under way before it fails. A back end may call another pool, so a thread's transits nest. */
#ifndef MTP_CHUNK_IN_FLIGHT_H
#define MTP_CHUNK_IN_FLIGHT_H

#include "chunk/store.h"

struct mtp_in_flight {
    struct mtp_store *store;
    struct mtp_in_flight *outer;
    unsigned side;
    uint32_t generation; /* of the process */
};

void mtp_in_flight_begin(struct mtp_store *store, struct mtp_in_flight *in_flight);
void mtp_in_flight_end(struct mtp_in_flight *in_flight);
/* Whether the calling thread is in one for this store or, with NULL, for any. */
bool mtp_is_in_flight(const struct mtp_store *store);

#endif
