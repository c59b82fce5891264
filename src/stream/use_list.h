/* A use list and its waiters. */
#ifndef MTP_STREAM_USE_LIST_H
#define MTP_STREAM_USE_LIST_H

#include "stream/graph.h"

struct mtp_use {
    struct mtp_link link;
    struct mtp_use_list *use_list;
    unsigned tag;
    struct mtp_graph_ref graph; /* none unless the stream was capturing */
};

struct mtp_use_list {
    struct mtp_append_list uses;

    /* From the free on. */
    _Atomic size_t holders; /* the waiters, and whoever is still handing them out */
    struct mtp_use own;     /* the waiter for the queue that frees the block */
    union mtp_word entry[MTP_TRACKED_WORDS];
    size_t size; /* 0 in a wait for all streams */
    unsigned size_class;
    bool then_deferred;
    bool is_for_drain;       /* and for no other reason */
    struct mtp_queue *queue; /* where the block goes in the end */
};

static inline struct mtp_use *mtp_use_of(struct mtp_link *link)
{
    return container_of(link, struct mtp_use, link);
}

void mtp_use_destroy(struct mtp_queues *queues, struct mtp_use *use);
void mtp_use_list_destroy(struct mtp_queues *queues, struct mtp_use_list *use_list);

void mtp_use_wait_in_queue(struct mtp_queue *queue, struct mtp_use *use);
void mtp_use_wait_for_graph(struct mtp_queues *queues, struct mtp_use *use);

void mtp_use_list_drop(struct mtp_queues *queues, struct mtp_use_list *use_list);

void mtp_waiters_wake(struct mtp_queues *queues, struct mtp_link *waiters);
/* Takes the blocks that wait only for a drain's sake out of a list of the queue's waiters, and
 * frees them on the queue as usual. False if there are none. */
bool mtp_waiters_recall(struct mtp_queue *queue, struct mtp_link **waiters);

#endif
