/* The part of an event that several processes see.
 *
 * Work finishes only when somebody waits for it, and the process that recorded an event may be busy
 * elsewhere. So a waiter asks through shared memory, and a thread there finishes the work. */
#include "sim/queues.h"
#include "sim/regions.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Records are numbered from 1. */
struct progress {
    _Atomic uint64_t recorded;
    _Atomic uint64_t wanted;
    _Atomic uint64_t passed;
};

struct signal {
    struct contents contents;
    struct progress *progress;
    int references; /* its event and unfinished work */
};

static size_t pending_records;
static bool is_serving;

static struct signal *signal_at(struct contents contents)
{
    struct signal *signal = model_new(sizeof *signal);
    *signal = (struct signal){contents, contents_map(contents, sizeof(struct progress)), 1};
    return signal;
}

struct signal *signal_create(void)
{
    struct contents contents = contents_create(sizeof(struct progress));
    contents_set_label(contents, (struct label){.kind = LABEL_SIGNAL});
    return signal_at(contents);
}

struct signal *signal_open(struct model_ticket ticket)
{
    struct contents contents;
    if (ticket.process == getpid() || !contents_from_ticket(&contents, ticket) ||
        contents_label(contents).kind != LABEL_SIGNAL)
        return NULL;
    return signal_at(contents);
}

void signal_release(struct signal *signal)
{
    if (--signal->references > 0)
        return;
    munmap(signal->progress, sizeof *signal->progress);
    free(signal);
}

struct model_ticket signal_ticket(const struct signal *signal)
{
    return contents_ticket(signal->contents);
}

uint64_t signal_records(const struct signal *signal)
{
    return signal->progress->recorded;
}

static void raise_to(_Atomic uint64_t *counter, uint64_t value)
{
    uint64_t seen = *counter;
    while (seen < value && !atomic_compare_exchange_weak(counter, &seen, value))
        continue;
}

bool signal_has_passed(struct signal *signal, uint64_t record, bool hurry)
{
    if (hurry)
        raise_to(&signal->progress->wanted, record);
    return signal->progress->passed >= record;
}

void signal_finish(const struct work *work)
{
    if (work->kind == WORK_SIGNAL) {
        raise_to(&work->signal->progress->passed, work->record);
        pending_records--;
    }
    signal_release(work->signal);
}

static void finish_wanted_records(struct model_queue *queue)
{
    struct model_mark wanted = {queue, 0};
    for (const struct work *work = queue->first; work; work = work->next)
        if (work->kind == WORK_SIGNAL && work->signal->progress->wanted >= work->record)
            wanted.position = work->position;
    queues_run_to(wanted);
}

static void *serve(void *unused)
{
    LOCKED;
    while (pending_records > 0 && model_is_running()) {
        for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
            finish_wanted_records(queue);
        model_sleep_briefly();
    }
    is_serving = false;
    return unused;
}

/* The program's handlers must not run on a thread that it does not know. */
static void start_serving(void)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, serve, NULL) == 0, "the simulator cannot start a thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    is_serving = true;
}

struct model_mark signal_record(struct signal *signal, struct model_queue *queue)
{
    signal->references++;
    pending_records++;
    uint64_t record = ++signal->progress->recorded;
    queues_add(queue, (struct work){.kind = WORK_SIGNAL, .signal = signal, .record = record});
    if (!is_serving)
        start_serving();
    return queues_end(queue);
}

void signal_await(struct signal *signal, struct model_queue *waiter)
{
    uint64_t record = signal_records(signal);
    if (signal_has_passed(signal, record, false))
        return;
    signal->references++;
    queues_add(waiter,
               (struct work){.kind = WORK_WAIT_FOR_SIGNAL, .signal = signal, .record = record});
}
