/* The plan of a sleep: which pieces of a pool go back to the driver, and which of their pages are
 * copied first.
 *
 *   pieces   |          A          |          B          |     C     |
 *   blocks     |live|      |  live    |
 *   runs     |  1   |      |   2   | 3 |
 *
 * A sleeping pool gets no new blocks or pieces, so the plan stays sufficient until it wakes. It may
 * lose some, since the program can free blocks and trim. */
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
    size_t first_run;
    size_t run_count;
    void *fence; /* behind its copies, while it is being saved */
    bool is_being_saved;
    bool is_saved; /* from then on the copies count, and not what the device has */
};

struct mtp_plan {
    struct mtp_records pieces; /* in order of address */
    struct mtp_records runs;   /* none if the contents are discarded */
};

#define MTP_FOR_EACH_RECORD(type, each, records)                                                   \
    for (type *each = (records)->items;                                                            \
         each && each < (type *)(records)->items + (records)->count; each++)

/* For both of these, the caller has closed the store's `chunk_gate`. */

/* `plan` is zeroed. A failure notes its cause, and the plan must be destroyed all the same. */
mtpool_status mtp_plan_make(struct mtp_plan *plan, mtpool *pool, mtpool_sleep_mode mode);
/* Finds out which pieces are left. That holds until the gate opens. */
void mtp_plan_refresh(struct mtp_plan *plan, mtpool *pool);

void mtp_plan_destroy(struct mtp_plan *plan);

#endif
