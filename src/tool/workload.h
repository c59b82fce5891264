/* The stress driver, for `mtpool stress` and for the tests.
 *
 * Threads replace random blocks and hand some of them to each other. On a device they allocate on
 * streams, and use all four kinds of free. Every block is checked against all live ones, and host
 * blocks are stamped. The tests also supply a simulated device, on which the driver queues work for
 * each block, so that the simulator can tell when a block is reused too early. */
#ifndef TOOL_WORKLOAD_H
#define TOOL_WORKLOAD_H

#include "tool/command.h"

#include <mtpool/mtpool.h>

/* The operations on a device. A stream is the native handle. Any function may be NULL. */
struct workload_device {
    /* Without this, the workload uses no streams. The shared streams have the first numbers. */
    void *(*create_stream)(void *context, size_t number);
    void (*destroy_stream)(void *stream);

    /* Queues work on a block. `previous` is the stream that last had work on it, or NULL. */
    void (*launch)(void *stream, const void *block, size_t size, void *previous);
    /* Orders a stream's later work after all that `earlier` has queued. */
    void (*wait)(void *stream, void *earlier);
    /* Lets a stream catch up with its work. */
    void (*finish)(void *stream);
    /* Whether unfinished work makes these bytes unsafe for a stream or, with NULL, for the CPU. */
    bool (*is_busy)(void *context, const void *block, size_t size, void *stream);

    /* With these the threads capture and replay graphs too. */
    void *(*begin_capture)(void *stream);
    void (*capture_launch)(void *capture, void *stream, const void *block, size_t size);
    void *(*end_capture)(void *capture, void *stream);
    void (*replay)(void *graph, void *stream);
    void (*destroy_graph)(void *graph);

    /* A worker calls these when its thread starts, after each step, and when its thread ends. */
    void (*on_start)(void *context, size_t worker);
    void (*on_step)(void *context, size_t worker, uint64_t step, size_t operations);
    void (*on_end)(void *context, size_t worker);

    bool lacks_deferred_free;
};

#define STATUS_BIT(status) (1U << (status))

struct workload_settings {
    mtpool *pool;
    const struct workload_device *device;
    void *context;   /* for the device's functions */
    bool cpu_access; /* so blocks can be stamped */

    uint64_t seed;
    uint64_t threads;
    uint64_t steps; /* of each thread; 0 to run until workload_stop() */
    /* At most `threads * blocks + shared_blocks` blocks are live, apart from those of graphs. */
    uint64_t blocks;
    size_t shared_blocks;
    size_t shared_streams; /* each thread has one of its own too */
    struct size_range sizes;
    size_t largest_alignment; /* a power of two */

    /* How often each event happens, on average; 0 for never. */
    size_t blocks_per_handoff;
    size_t blocks_per_special_request; /* aligned, or for a preferred address */
    size_t blocks_per_resize;
    size_t steps_per_trim;
    size_t steps_per_new_stream;
    size_t steps_per_capture;

    /* Sets of STATUS_BIT(): how an allocation may fail, and how any other call but a free may. */
    unsigned allowed_refusals;
    unsigned allowed_failures;

    bool soak; /* sizes shift, and threads end and hand their blocks to new ones */
};

struct workload_stats {
    uint64_t operations;
    uint64_t allocations;
    uint64_t refusals;
    uint64_t threads_started;
    uint64_t errors;
};

struct workload;

struct workload *workload_start(const struct workload_settings *settings);

/* In a soak, moves the sizes on to the next of a cycle of ranges. */
void workload_shift_sizes(struct workload *workload);

/* False once every thread has done its steps. The first error stops them all. */
bool workload_is_running(const struct workload *workload);
void workload_stop(struct workload *workload);

/* Waits for the threads, and returns the usable bytes of the blocks that they have left live. */
size_t workload_join(struct workload *workload);
/* After that: frees those blocks and detaches the streams. */
void workload_free_all(struct workload *workload);

/* Counts an error, and takes over its text. */
void workload_note_error(struct workload *workload, char *text);
/* After workload_join(); NULL if there was none. */
const char *workload_first_error(const struct workload *workload);
struct workload_stats workload_stats(const struct workload *workload);

void workload_destroy(struct workload *workload);

#endif
