/* The plan of a sleep lists the pieces of a pool that go back to the driver, and the runs of their
 * pages that are copied to the host first.
 *
 *   pieces   |          A          |          B          |     C     |
 *   blocks     |live|      |  live    |
 *   runs     |  1   |      |   2   | 3 |
 *
 * A sleeping pool gets no new blocks or pieces, so the plan covers everything until the pool wakes.
 * The pool can lose pieces, since the program may free blocks and trim. */
#ifndef MTP_SLEEP_PLAN_H
#define MTP_SLEEP_PLAN_H

#include "pool/pool.h"
#include "report/records.h"

/* Consecutive pages of one piece that are to be saved. */
struct mtp_run {
    struct mtp_range range;
    void *copy; /* a block of the backup pool, or NULL before there is one */
};

struct mtp_piece {
    struct mtp_range range;
    struct mtp_chunk *chunk; /* NULL if the piece has been released: see mtp_plan_refresh() */
    size_t first_run;        /* this member and the next locate the piece's runs in the plan */
    size_t run_count;
    void *fence;         /* recorded after the piece's last copy */
    bool is_being_saved; /* the copies are queued, and `fence` exists */
    bool is_saved;       /* the backup has the contents, and the device's may be stale */
};

struct mtp_plan {
    struct mtp_records pieces; /* in order of address */
    struct mtp_records runs;   /* none if the contents are discarded */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration */
#define MTP_FOR_EACH_RECORD(type, each, records)                                                   \
    for (type *each = (records)->items;                                                            \
         each && each < (type *)(records)->items + (records)->count; each++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The caller of the next two functions must have closed the store's `chunk_gate`. */

/* Fills in a zeroed plan. A failure notes its cause, and the plan must still be destroyed. */
mtpool_status mtp_plan_make(struct mtp_plan *plan, mtpool *pool, mtpool_sleep_mode mode);
/* Sets `chunk` to NULL for the pieces that have been released since the plan was made. The result
 * is valid until the gate opens. */
void mtp_plan_refresh(struct mtp_plan *plan, mtpool *pool);

void mtp_plan_destroy(struct mtp_plan *plan);

#endif
