/* Choosing where in a held arena a request goes. */
#ifndef MTP_HEAP_SEARCH_H
#define MTP_HEAP_SEARCH_H

#include "heap/arena.h"

struct mtp_site {
    struct mtp_span *first; /* the free span that holds range.start */
    struct mtp_range range;
    uintptr_t limit; /* the free spans that follow reach at least this far */
};

/* Whether a request of this shape may take a span. */
static inline bool mtp_span_serves(const struct mtp_span *span, const struct mtp_shape *shape)
{
    return span && (span->kind == MTP_SPAN_HOLE ||
                    (span->kind == MTP_SPAN_CLAIMED && (span->claimant == shape->claimant ||
                                                        span->claimant == shape->graph_claimant)));
}

/* The best fit by addresses, whether or not its pages are committed. */
bool mtp_search_best(struct mtp_arena *arena, const struct mtp_shape *shape, struct mtp_site *site);

/* A site whose pages are all committed. */
bool mtp_search_backed(struct mtp_arena *arena, const struct mtp_shape *shape,
                       enum mtp_effort effort, struct mtp_site *site);

/* The site that starts at `address`, in or after the span `from`. */
bool mtp_search_at(struct mtp_span *from, const struct mtp_shape *shape, uintptr_t address,
                   struct mtp_site *site);

#endif
