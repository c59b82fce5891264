/* Choosing where in a held arena a request goes. */
#ifndef MTP_HEAP_SEARCH_H
#define MTP_HEAP_SEARCH_H

#include "heap/arena.h"

struct mtp_site {
    struct mtp_span *first; /* the free span that holds range.start */
    struct mtp_range range;
};

/* Whether a request of this shape may take a span. */
static inline bool mtp_span_serves(const struct mtp_span *span, const struct mtp_shape *shape)
{
    return span && (span->kind == MTP_SPAN_HOLE ||
                    (span->kind == MTP_SPAN_CLAIMED && (span->claimant == shape->claimant ||
                                                        span->claimant == shape->graph_claimant)));
}

/* The free memory just before vacant addresses is worth more than its size says, since a request
 * that fits nowhere can start there and commit only the rest. So searches take it last. */
static inline bool mtp_span_is_frontier(const struct mtp_span *span)
{
    const struct mtp_span *next = span->next;
    if (next && next->kind == MTP_SPAN_HOLE)
        next = next->next;
    return next && next->kind == MTP_SPAN_VACANT;
}

/* A site with memory behind all of it. */
bool mtp_search_backed(struct mtp_arena *arena, const struct mtp_shape *shape,
                       enum mtp_effort effort, struct mtp_site *site);

/* A site in the vacant span that fits best, together with the free spans around it. */
bool mtp_search_vacant(struct mtp_arena *arena, const struct mtp_shape *shape,
                       struct mtp_site *site);

/* The site, vacant or not, that starts at `address`, in or after the span `from`. */
bool mtp_search_at(struct mtp_span *from, const struct mtp_shape *shape, uintptr_t address,
                   struct mtp_site *site);

#endif
