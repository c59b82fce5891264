/* The record of a closed epoch, which only epoch.c and device_wait.c use. */
#ifndef MTP_STREAM_CLOSED_EPOCH_H
#define MTP_STREAM_CLOSED_EPOCH_H

#include "stream/queue.h"

/* Each queue keeps a list of these, from the oldest to the newest. */
struct mtp_epoch {
    struct mtp_epoch *next;
    uint32_t number;  /* the number that the epoch's pending extents carry */
    bool has_frees;   /* false if the epoch has only waiters */
    bool fenced;      /* `fence` or `all_streams` is valid */
    uint64_t closing; /* the epoch's number in the whole pool: see `closings` */
    void *fence;
    struct mtp_use_list *all_streams; /* replaces a fence on the whole device */
    struct mtp_link *magazines;
    struct mtp_link *waiters;
    struct mtp_queue *bypassed; /* the queue, if this is a bypass: see device_wait.c */
};

/* Closes the open epoch, unless it is empty or the stream is capturing. It records no fence. The
 * caller holds the queue's lock. */
mtpool_status mtp_queue_close_epoch(struct mtp_queue *queue);
/* Moves the contents of the queue's open epoch to `epoch`. This step needs no lock. */
void mtp_epoch_move_frees(struct mtp_queue *queue, struct mtp_epoch *epoch);
/* Releases the small blocks, waiters and pending extents of an epoch that is done. */
void mtp_epoch_release_contents(struct mtp_queue *queue, struct mtp_epoch *epoch);

#endif
