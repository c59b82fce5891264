/* Segments are how memory follows the threads that need it.
 *
 * A thread whose arena has no room takes a span from another before the pool grows. If that keeps
 * happening the two would contend for ever, so the lender hands over a stretch of addresses with
 * all the spans in it, taken ones too, cutting its chunk if need be. Holes do not merge across a
 * cut; the cut heals when both sides are in one arena again.
 *
 *   one chunk   | block | hole | block # hole | block | block # hole | block |
 *                       arena 0        cut     arena 1       cut   arena 0
 */
#ifndef MTP_HEAP_SEGMENT_H
#define MTP_HEAP_SEGMENT_H

#include "heap/arena.h"

static inline bool mtp_segment_is_whole_chunk(const struct mtp_segment *segment)
{
    return mtp_range_size(segment->range) == mtp_range_size(segment->chunk->usable);
}

/* Puts a segment of one free, unfiled span into a held arena. */
void mtp_arena_adopt(struct mtp_arena *arena, struct mtp_segment *segment);

void mtp_segment_unlist(struct mtp_segment *segment);

/* A thread at home in `borrower` has just taken `span` from `lender`, which it still holds. */
void mtp_arena_note_loan(struct mtp_arena *lender, struct mtp_arena *borrower,
                         struct mtp_span *span);

#endif
