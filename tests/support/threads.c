#include "threads.h"

#include "tap.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    STACK_SIZE = 1 << 20 /* a thousand threads fit anywhere */
};

static pthread_t start(void *(*routine)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    CHECK_EQ(pthread_create(&thread, &attributes, routine, argument), 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

struct team {
    thread_body *body;
    void *context;
    atomic_size_t next_index;
    pthread_barrier_t all_started;
};

static void *run_member(void *argument)
{
    struct team *team = argument;
    size_t index = team->next_index++;
    pthread_barrier_wait(&team->all_started);
    team->body(team->context, index);
    return NULL;
}

void run_threads(size_t count, thread_body *body, void *context)
{
    struct team team = {.body = body, .context = context};
    pthread_t *threads = calloc(count, sizeof *threads);
    CHECK(threads);
    pthread_barrier_init(&team.all_started, NULL, (unsigned)count);
    for (size_t i = 0; i < count; i++)
        threads[i] = start(run_member, &team);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&team.all_started);
    free(threads);
}

struct sleeper {
    thread_body *body;
    void *context;
    pthread_t thread;
    atomic_bool asleep;
    sem_t alarm;
};

static void *run_sleeper(void *argument)
{
    struct sleeper *sleeper = argument;
    sleeper->body(sleeper->context, 0);
    sleeper->asleep = true;
    while (sem_wait(&sleeper->alarm) != 0)
        continue;
    return NULL;
}

struct sleeper *sleeper_start(thread_body *body, void *context)
{
    struct sleeper *sleeper = calloc(1, sizeof *sleeper);
    CHECK(sleeper);
    sleeper->body = body;
    sleeper->context = context;
    sem_init(&sleeper->alarm, 0, 0);
    sleeper->thread = start(run_sleeper, sleeper);
    return sleeper;
}

bool sleeper_is_asleep(struct sleeper *sleeper)
{
    return sleeper->asleep;
}

void sleeper_await(struct sleeper *sleeper)
{
    CHECK_EVENTUALLY(sleeper->asleep);
}

void sleeper_join(struct sleeper *sleeper)
{
    sem_post(&sleeper->alarm);
    pthread_join(sleeper->thread, NULL);
    sem_destroy(&sleeper->alarm);
    free(sleeper);
}

void sleep_ms(unsigned milliseconds)
{
    usleep(milliseconds * 1000);
}

size_t pin_to_one_processor(void)
{
    cpu_set_t set;
    CHECK_EQ(sched_getaffinity(0, sizeof set, &set), 0);
    size_t allowed = (size_t)CPU_COUNT(&set);
    CPU_ZERO(&set);
    CPU_SET((size_t)sched_getcpu(), &set);
    CHECK_EQ(sched_setaffinity(0, sizeof set, &set), 0);
    return allowed;
}
