/* The blocks that a test holds, from any thread. Two that overlap fail the case. */
#ifndef TESTS_LIVE_SET_H
#define TESTS_LIVE_SET_H

#include <pthread.h>
#include <stddef.h>

struct live_set {
    pthread_mutex_t lock;
    void *tree;
    size_t count;
    size_t bytes;
};

/* clang-format off */
#define LIVE_SET_INIT {.lock = PTHREAD_MUTEX_INITIALIZER}
/* clang-format on */

void live_set_add(struct live_set *set, const void *block, size_t size);
/* Call it before the free. Returns the size that was added. */
size_t live_set_remove(struct live_set *set, const void *block);

#endif
