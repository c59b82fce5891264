/* The inside of the model's streams and graphs. Everything here runs under the lock. */
#ifndef TESTS_SIM_QUEUES_H
#define TESTS_SIM_QUEUES_H

#include "sim/model.h"

#include <pthread.h>

#pragma GCC visibility push(hidden)

enum {
    POLLS_TO_FINISH = 3,
    MAX_QUEUES = 1024 /* PyTorch makes up to 128 streams on each device */
};

/* The work on one queue up to some point. */
struct model_mark {
    struct model_queue *queue;
    uint64_t position;
};

struct work {
    struct work *next;
    uint64_t position;
    enum {
        WORK_KERNEL,
        WORK_DELAY,
        WORK_COPY,
        WORK_FILL,
        WORK_WAIT,
        WORK_SIGNAL,
        WORK_WAIT_FOR_SIGNAL
    } kind;
    unsigned char byte; /* of a fill */
    struct model_span written;
    struct model_span read;
    void *staged; /* a copy of pageable memory, which `read` then spans */
    struct model_mark awaited;
    uint64_t duration; /* of a delay */
    uint64_t deadline;
    struct signal *signal;
    uint64_t record; /* which one of the signal's */
};

struct model_queue {
    struct work *first; /* the oldest unfinished work */
    struct work *last;
    uint64_t queued;
    uint64_t finished;
    uint64_t delayed_until;
    bool held;

    /* Its stream */
    enum model_stream_kind kind;
    int context;
    int priority;
    uint64_t serial; /* unlike a handle, never reused; 0 for a default stream */
    bool has_handle;
    unsigned polls;
    uint64_t seen_of_default; /* for a blocking stream: how far each has waited for the other */
    uint64_t seen_by_default;

    /* In a capture its work goes to a branch: a queue that only keeps the order, and never runs. */
    struct sim_graph *capture;
    struct model_queue *branch;
    struct model_queue *next_branch;

    /* Scratch for races.c */
    uint64_t search;
    uint64_t preceding;
    const struct work *unsearched;
};

struct sim_graph {
    struct model_user_object *user_objects;
    struct sim_graph *next;
    uint64_t id;
    int references;
    bool of_test;   /* from sim_capture_begin() */
    void *released; /* memory that it uses and that has gone back to the driver */
    struct work *first;
    struct work *last;
    size_t nodes;

    /* While it is captured */
    struct sim_graph *next_capture;
    struct model_queue *origin;
    struct model_queue *branches;
    pthread_t thread;
    int mode;
    bool ruined;
};

/* ---- queues.c ---- */

extern struct model_queue queues[MAX_QUEUES];
extern size_t queue_count;

static inline struct model_mark queues_end(struct model_queue *queue)
{
    return (struct model_mark){queue, queue->queued};
}

static inline bool queues_is_reached(struct model_mark mark)
{
    return !mark.queue || mark.queue->finished >= mark.position;
}

int queues_context(const struct model_queue *queue);
/* Whether a wait for the device covers the queue. */
bool queues_belongs_to(int device, const struct model_queue *queue);
struct model_queue *queues_default(int context);
struct model_queue *queues_vacant(void);

/* Adds to the end of a list. */
void work_append(struct work **first, struct work **last, struct work work);
void work_free_list(struct work *first);

void queues_add(struct model_queue *queue, struct work work);
void queues_await(struct model_queue *waiter, struct model_mark mark);
struct model_mark queues_mark_device(int device);
/* False if a hold, a delay or another process is in the way. */
bool queues_run_to(struct model_mark mark);
/* Drops the lock while it blocks. */
enum sim_result queues_wait_for(struct model_mark mark);

/* ---- races.c ---- */

bool races_list_touches(const struct work *list, struct model_span span);
bool races_is_busy(struct model_span span);
/* Whether new work on `queue` would come after the mark. */
bool races_follows(struct model_queue *queue, struct model_mark mark);
/* Ends the process if work about to join the stream's queue races with any other. */
void races_check(struct model_queue *queue, const struct work *work);

/* ---- streams.c ---- */

struct model_queue *streams_queue(void *stream);
/* NULL if that stream has been destroyed. */
void *streams_with_serial(uint64_t serial);
/* The default stream and the blocking ones of its context wait for each other. */
void streams_apply_implicit_order(struct model_queue *queue);
/* Before any use: applies the default stream's rules, and refuses a ruined capture. */
enum sim_result streams_prepare(struct model_queue *queue);

/* ---- launches.c ---- */

/* Checks the work, then queues or captures it. */
void launches_submit(struct model_queue *queue, struct work work);

/* ---- transfers.c ---- */

/* Replaces the source of a copy by what it holds now. */
void transfers_stage(struct work *work);
void transfers_perform(const struct work *work);

/* ---- captures.c ---- */

enum sim_result captures_ruin(struct sim_graph *graph, enum sim_result result, const char *mistake);
enum sim_result captures_check_device_wait(int device);
enum sim_result captures_check_default_stream(const struct model_queue *queue);
/* Makes the stream wait for a mark in the capture with this id, and draws it in if need be. */
enum sim_result captures_join(struct model_queue *queue, uint64_t id, struct model_mark mark);
void captures_add(struct model_queue *queue, struct work work);

/* ---- graphs.c ---- */

struct sim_graph *graphs_create(void);
void graphs_release(struct sim_graph *graph);
/* Memory goes back to the driver. Addresses that are only unmapped may get memory again. */
void graphs_note_release(struct model_span span, bool only_unmapped);

/* ---- signals.c ---- */

struct signal *signal_create(void);
/* NULL unless the ticket is for a signal of another process. */
struct signal *signal_open(struct model_ticket ticket);
void signal_release(struct signal *signal);
struct model_ticket signal_ticket(const struct signal *signal);
/* How often it has been recorded, in any process. */
uint64_t signal_records(const struct signal *signal);
struct model_mark signal_record(struct signal *signal, struct model_queue *queue);
void signal_await(struct signal *signal, struct model_queue *waiter);
/* To hurry is to ask the recording process to finish the work. */
bool signal_has_passed(struct signal *signal, uint64_t record, bool hurry);
/* For finished work of either kind that has a signal. */
void signal_finish(const struct work *work);

#pragma GCC visibility pop

#endif
