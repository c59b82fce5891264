/* The victim's own timer sends it a signal, whose handler sleeps until the bystanders have had a
 * turn. All threads share the slots, so they free each other's blocks. */
#include "parking.h"

#include "support/random.h"
#include "support/tap.h"
#include "support/threads.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

enum {
    BYSTANDERS = 2,
    STEPS_PER_TURN = 16,
    WARMING_STEPS = 2000,
    SLOTS = 64,
    LARGEST = 4 << 20,
    LONGEST_RUN_NANOSECONDS = 60000,
    SECONDS_UNTIL_BLOCKED = 20 /* only turns a hang into a message */
};

static struct allocator subject;
static bool parks_inside;
static _Atomic(uint64_t *) slots[SLOTS];
static pthread_barrier_t all_warm;
static sem_t turn_begun[BYSTANDERS];
static sem_t turn_ended;
static atomic_bool done;

/* Shared by the victim and its handler. */
static __thread volatile sig_atomic_t is_inside;
static volatile sig_atomic_t timer_has_fired;
static volatile sig_atomic_t parkings;

/* The first word holds the block's length in words, and the last its address. */
static void release(uint64_t *block, uint64_t choice)
{
    if (!block)
        return;
    CHECK_EQ(block[block[0] - 1], (uintptr_t)block);
    block[block[0] - 1] = 0;
    is_inside = true;
    subject.release(block, choice);
    is_inside = false;
}

static void replace_a_block(uint64_t *random)
{
    size_t words = random_size(random, 16, LARGEST) / sizeof(uint64_t);
    uint64_t choice = random_next(random);
    is_inside = true;
    uint64_t *block = subject.allocate(words * sizeof *block, choice);
    is_inside = false;
    CHECK(block);
    block[0] = words;
    block[words - 1] = (uintptr_t)block;
    block = atomic_exchange(&slots[random_below(random, SLOTS)], block);
    release(block, random_next(random));
}

static void begin_turn(void)
{
    for (size_t i = 0; i < BYSTANDERS; i++)
        sem_post(&turn_begun[i]);
}

/* The signal is the test's own and never lands in the C library's semaphores. */
/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c) */
static void wait_for_a_turn(void)
{
    int saved_errno = errno;
    struct timespec deadline = {.tv_sec = time(NULL) + SECONDS_UNTIL_BLOCKED};
    begin_turn();
    for (size_t i = 0; i < BYSTANDERS; i++)
        if (sem_timedwait(&turn_ended, &deadline) != 0)
            tap_fail(__FILE__, __LINE__, "a thread waits for the parked one, at parking %d",
                     (int)parkings);
    parkings++;
    errno = saved_errno;
}

static void park(int signal_number)
{
    (void)signal_number;
    timer_has_fired = true;
    if (is_inside && parks_inside)
        wait_for_a_turn();
}
/* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */

static void be_the_victim(uint64_t *random)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1};
#ifdef sigev_notify_thread_id
    event.sigev_notify_thread_id = gettid();
#else
    event._sigev_un._tid = gettid();
#endif
    CHECK_EQ(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = park}, NULL), 0);
    CHECK_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    while (parkings < PARKINGS) {
        long delay = 1 + (long)random_below(random, LONGEST_RUN_NANOSECONDS);
        timer_has_fired = false;
        CHECK_EQ(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL), 0);
        while (!timer_has_fired)
            replace_a_block(random);
        if (!parks_inside)
            wait_for_a_turn();
    }
    timer_delete(timer);
    done = true;
    begin_turn();
}

static void stand_by(sem_t *my_turn, uint64_t *random)
{
    while (sem_wait(my_turn) == 0 && !done) {
        for (int step = 0; step < STEPS_PER_TURN; step++)
            replace_a_block(random);
        sem_post(&turn_ended);
    }
}

static void play(void *context, size_t index)
{
    (void)context;
    uint64_t random = random_seed(index);
    /* A first use may take a lock. */
    for (int step = 0; step < WARMING_STEPS; step++)
        replace_a_block(&random);
    pthread_barrier_wait(&all_warm);
    if (index < BYSTANDERS)
        stand_by(&turn_begun[index], &random);
    else
        be_the_victim(&random);
}

static void work(struct allocator allocator)
{
    subject = allocator;
    parkings = 0;
    done = false;
    pthread_barrier_init(&all_warm, NULL, BYSTANDERS + 1);
    sem_init(&turn_ended, 0, 0);
    for (size_t i = 0; i < BYSTANDERS; i++)
        sem_init(&turn_begun[i], 0, 0);
    run_threads(BYSTANDERS + 1, play, NULL);
    for (size_t slot = 0; slot < SLOTS; slot++)
        release(atomic_exchange(&slots[slot], NULL), slot);
}

void park_a_thread_repeatedly(struct allocator allocator)
{
    parks_inside = true;
    work(allocator);
}

void work_without_parking(struct allocator allocator)
{
    parks_inside = false;
    work(allocator);
}
