/* Stops one thread at a random instruction, again and again, while others use the same allocator.
 * The case fails if they cannot finish their turn, or if two live blocks share their first or last
 * word. */
#ifndef TESTS_PARKING_H
#define TESTS_PARKING_H

#include <stddef.h>
#include <stdint.h>

enum {
    PARKINGS = 2000, /* a run; those outside the allocator don't count */
    PARKINGS_IN_FRESH_POOLS = 10 * PARKINGS
};

/* `choice` is a random number. The memory must be writable. */
struct allocator {
    void *(*allocate)(size_t size, uint64_t choice);
    void (*release)(void *block, uint64_t choice);
};

void park_a_thread_repeatedly(struct allocator allocator);
/* The same work, but the others have their turns between the thread's calls. */
void work_without_parking(struct allocator allocator);

#endif
