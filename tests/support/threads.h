/* Threads for tests. */
#ifndef TESTS_THREADS_H
#define TESTS_THREADS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void thread_body(void *context, size_t index);

/* Starts the threads together, and returns when all have ended. */
void run_threads(size_t count, thread_body *body, void *context);

/* A thread that runs `body`, then sleeps with its caches intact until it is joined. */
struct sleeper;
struct sleeper *sleeper_start(thread_body *body, void *context);
/* Whether `body` has returned. */
bool sleeper_is_asleep(struct sleeper *sleeper);
void sleeper_await(struct sleeper *sleeper);
void sleeper_join(struct sleeper *sleeper);

void sleep_ms(unsigned milliseconds);

/* Keeps the calling thread on its current processor. Returns how many it was allowed before. */
size_t pin_to_one_processor(void);

#ifdef __cplusplus
}
#endif

/* For what another thread or a timer brings about. The bound only turns a hang into a message. */
#define CHECK_EVENTUALLY(condition)                                                                \
    for (int tries_left = 20000; !(condition); sleep_ms(1))                                        \
    (--tries_left ? (void)0 : tap_fail(__FILE__, __LINE__, "never true: %s", #condition))

#endif
