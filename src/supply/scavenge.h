/* Scavenging takes spare blocks from other threads' caches and from the depots, without waiting, so
 * that the pool need not grow. This file decides when that is worth its cost. */
#ifndef MTP_SUPPLY_SCAVENGE_H
#define MTP_SUPPLY_SCAVENGE_H

#include "supply/request.h"

struct mtp_scavenging {
    _Atomic size_t bytes_added; /* mtp_bytes_ever_added() at the last scavenge */
    _Atomic size_t in_a_row;    /* how many have been due since the pool last grew */
};

/* Scavenges for a request if that is worthwhile now, and returns whether it did. */
bool mtp_scavenge(const struct mtp_request *request);

/* Returns how many bytes a host pool may grow by before it scavenges again. */
size_t mtp_growth_between_scavenges(mtpool *pool);

/* Whether the request should skip straight to growing. Threads that keep borrowing from each
 * other's arenas contend until one of them grows the pool. */
bool mtp_should_grow_first(const struct mtp_request *request);

#endif
