/* Whether to look harder in the pool before it grows, and doing so without waiting. */
#ifndef MTP_SUPPLY_SCAVENGE_H
#define MTP_SUPPLY_SCAVENGE_H

#include "supply/request.h"

struct mtp_scavenging {
    _Atomic size_t bytes_added; /* to the pool ever, at the last one */
    _Atomic size_t in_a_row;    /* with no growth between them */
};

/* Takes spare blocks from the caches and the depot, if that is worth it now. */
bool mtp_scavenge(const struct mtp_request *request);

size_t mtp_growth_between_scavenges(mtpool *pool);

/* Threads that keep borrowing from each other's arenas contend until one of them grows. */
bool mtp_would_rather_grow(const struct mtp_request *request);

#endif
