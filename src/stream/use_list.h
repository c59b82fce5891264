/* A use list records the streams and graphs that have used a block. uses.h builds the list while
 * the block is live, and this file handles it after the block is freed.
 *
 * Each use then becomes a waiter in its queue or graph pool, and holds a reference to the use list.
 * A queue wakes a waiter when the waiter's epoch is done, and a graph pool does so when it is
 * destroyed. The thread that drops the last reference releases the block. */
#ifndef MTP_STREAM_USE_LIST_H
#define MTP_STREAM_USE_LIST_H

#include "stream/graph.h"

/* One use of a block. It is linked into the use list, and later into a list of waiters. */
struct mtp_use {
    struct mtp_link link;
    struct mtp_use_list *use_list;
    unsigned tag;               /* of the stream's queue */
    struct mtp_graph_ref graph; /* empty unless the stream was capturing */
};

struct mtp_use_list {
    struct mtp_append_list uses;

    /* These are set when the block is freed. */
    _Atomic size_t references; /* one for each waiter, and one for the thread that adds waiters */
    struct mtp_use own;        /* the waiter for the queue that frees the block */
    union mtp_word entry[MTP_TRACKED_WORDS];
    size_t size; /* 0 if there is no block: see all_streams.h */
    unsigned size_class;
    bool then_deferred;      /* after the last waiter, wait in the deferred queue too */
    bool is_for_drain;       /* the block waits only to help a drain: see uses.h */
    struct mtp_queue *queue; /* where the block goes in the end */
};

static inline struct mtp_use *mtp_use_of(struct mtp_link *link)
{
    return container_of(link, struct mtp_use, link);
}

/* Frees a use that is on no list, unless it is the `own` use of its use list. */
void mtp_use_destroy(struct mtp_queues *queues, struct mtp_use *use);
/* Frees a use list that has no waiters, together with the uses that are still on it. */
void mtp_use_list_destroy(struct mtp_queues *queues, struct mtp_use_list *use_list);

/* Makes a use a waiter in the open epoch of `queue`. */
void mtp_use_wait_in_queue(struct mtp_queue *queue, struct mtp_use *use);
/* Makes a use a waiter in its graph pool, or frees the use if that pool has been destroyed. The
 * caller holds a reference to the use list. */
void mtp_use_wait_for_graph(struct mtp_queues *queues, struct mtp_use *use);

/* Drops one reference. Dropping the last releases the block and frees the use list, unless the
 * block still has to wait in the deferred queue. */
void mtp_use_list_unref(struct mtp_queues *queues, struct mtp_use_list *use_list);

/* Frees a private list of waiters whose wait is over, and drops their references. */
void mtp_waiters_wake(struct mtp_queues *queues, struct mtp_link *waiters);
/* Removes from `waiters`, a list of this queue's waiters, the blocks that wait only to help a
 * drain, and frees them to the queue in the ordinary way. Returns false if there were none. */
bool mtp_waiters_recall(struct mtp_queue *queue, struct mtp_link **waiters);

#endif
