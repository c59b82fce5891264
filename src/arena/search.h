/* Choosing where in an arena a request goes. */
#ifndef MTP_ARENA_SEARCH_H
#define MTP_ARENA_SEARCH_H

#include "arena/operations.h"

enum {
    /* One operation joins no more than this. */
    MTP_MOST_SPANS_A_SITE = 8
};

struct mtp_site {
    struct mtp_span *first; /* the free span that holds range.start */
    struct mtp_range range;
};

/* Whether a request of this shape may take a span. */
MTP_ALWAYS_INLINE bool mtp_span_serves(const struct mtp_span *span, const struct mtp_shape *shape)
{
    return mtp_span_kind(span) == MTP_SPAN_HOLE ||
           (mtp_span_kind(span) == MTP_SPAN_CLAIMED &&
            (span->claimant == shape->claimant || span->claimant == shape->graph_claimant));
}

/* The free memory just before vacant addresses is worth more than its size says, since a request
 * that fits nowhere can start there and commit only the rest. So searches take it last. */
MTP_ALWAYS_INLINE bool mtp_span_is_frontier(const struct mtp_span *span)
{
    const struct mtp_span *next = span->next;
    if (mtp_span_kind(next) == MTP_SPAN_HOLE)
        next = next->next;
    return mtp_span_kind(next) == MTP_SPAN_VACANT;
}

/* A site with memory behind all of it. */
MTP_REVOCABLE bool mtp_search_backed(struct mtp_arena *arena, const struct mtp_shape *shape,
                                     enum mtp_effort effort, struct mtp_site *site);

/* A site in the vacant span that fits best, together with the free spans around it. */
MTP_REVOCABLE bool mtp_search_vacant(struct mtp_arena *arena, const struct mtp_shape *shape,
                                     const struct mtp_claimant *grower, struct mtp_site *site);

/* The site, vacant or not, that starts at `address`. `anchor` is as in mtp_leasing. */
MTP_REVOCABLE bool mtp_search_at(struct mtp_arena *arena, struct mtp_span *anchor,
                                 const struct mtp_shape *shape, uintptr_t address,
                                 struct mtp_site *site);

#endif
