/* Stops one thread at a random instruction, again and again, while others use the same allocator.
 * The case fails if they cannot finish their turn, or if two live blocks share their first or last
 * word. */
#ifndef TESTS_PARKING_H
#define TESTS_PARKING_H

#include <stddef.h>
#include <stdint.h>

/* `choice` is a random number. The memory must be writable. */
enum {
    PARKINGS = 2000 /* inside the allocator; others don't count */
};

struct allocator {
    void *(*allocate)(size_t size, uint64_t choice);
    void (*release)(void *block, uint64_t choice);
};

void park_a_thread_repeatedly(struct allocator allocator);

#endif
