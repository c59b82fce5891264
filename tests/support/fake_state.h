/* What the three files of the fake device share. One lock guards all of it. */
#ifndef TESTS_FAKE_STATE_H
#define TESTS_FAKE_STATE_H

#include "fake_device.h"
#include "tap.h"

#include <pthread.h>

#define FAKE_REQUIRE(condition, ...)                                                               \
    ((condition) ? (void)0 : tap_fail(__FILE__, __LINE__, "fake device: " __VA_ARGS__))

struct fake_device {
    pthread_mutex_t lock;
    struct fake_features features;
    mtpool_backend backend;

    uint64_t calls[FAKE_ANY_CALL + 1];
    struct fake_fault fault;
    uint64_t failed_calls;
    bool refused_release;
    fake_observer *observer;
    void *observer_context;

    struct fake_region *regions; /* by address */
    char *packed_space;
    size_t bytes;
    size_t peak_bytes;

    uint64_t clock;         /* orders work, fences and synchronizations */
    uint64_t synchronized;  /* when the latest finished synchronize began */
    struct fake_work *work; /* unfinished, newest first */
    struct fake_queue *queues;
    struct fake_stream *streams;
    struct fake_fence *fences;
    size_t live_fences;
    size_t captures;
    pthread_cond_t hold_ended;
};

/* Every call of the table lies between these. The first returns the injected status, if any. */
mtpool_status fake_enter(struct fake_device *device, enum fake_call call);
mtpool_status fake_leave(struct fake_device *device, mtpool_status status);

void *fake_zeroed(size_t size);

void fake_memory_open(struct fake_device *device);
void fake_memory_close(struct fake_device *device);
void fake_memory_note_use(struct fake_device *device, uintptr_t start, size_t size);

void fake_streams_open(struct fake_device *device);
void fake_streams_close(struct fake_device *device);
/* With the lock held. */
bool fake_work_touches(struct fake_device *device, uintptr_t start, size_t size,
                       const struct fake_stream *user);

#endif
