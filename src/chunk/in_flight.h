/* A thread is *in flight* while it holds free memory where no search can find it (apart from its
 * own cache), or while it is getting memory from the back end or returning it. Before a request
 * fails, it waits for the in-flight sections that are under way, since they may make memory
 * available. A back end may call another pool, so a thread's sections can nest. */
#ifndef MTP_CHUNK_IN_FLIGHT_H
#define MTP_CHUNK_IN_FLIGHT_H

#include "chunk/store.h"

/* One section. It lives on the stack of the thread that is in it. */
struct mtp_in_flight {
    struct mtp_store *store;
    struct mtp_in_flight *outer;
    unsigned side;       /* from mtp_grace_enter() */
    uint32_t generation; /* mtp_process_generation() when the section began */
};

void mtp_in_flight_begin(struct mtp_store *store, struct mtp_in_flight *in_flight);
void mtp_in_flight_end(struct mtp_in_flight *in_flight);
/* Whether the calling thread is in flight for `store`, or for any store if that is NULL. */
bool mtp_is_in_flight(const struct mtp_store *store);

#endif
