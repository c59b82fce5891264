/* A pool on the kind of memory that the running case's variant names, so that one case serves
 * several back ends. */
#ifndef TESTS_RIG_H
#define TESTS_RIG_H

#include "checks.h"
#include "fake_device.h"

/* Without streams. */
#define ON_PLAIN(test) TAP_VARIANT(test, "plain")
#define ON_VIRTUAL(test) TAP_VARIANT(test, "virtual")
#define ON_FAKES(test) ON_PLAIN(test), ON_VIRTUAL(test)
#define ON_MEMORIES(test) TAP_VARIANT(test, "host"), ON_FAKES(test)

/* With streams. A "gpu" has fences and synchronize; "virtual-gpu" has a device fence too. */
#define ON_GPUS(test) TAP_VARIANT(test, "gpu"), TAP_VARIANT(test, "virtual-gpu")
#define ON_PINNED(test) TAP_VARIANT(test, "pinned")
#define ON_FENCES_ONLY(test) TAP_VARIANT(test, "fences-only")
#define ON_SYNCHRONIZE_ONLY(test) TAP_VARIANT(test, "synchronize-only")
#define ON_FENCED(test) ON_GPUS(test), ON_PINNED(test), ON_FENCES_ONLY(test)
#define ON_DEVICES(test) ON_FENCED(test), ON_SYNCHRONIZE_ONLY(test)

#define GRANULE (2 * MIB) /* of the variants with virtual memory */
#define SMALL KIB         /* comes from a slab */
#define LARGE MIB         /* comes from the heap */

/* The head of a loop over those two. */
#define SMALL_AND_LARGE(size)                                                                      \
    size_t size = SMALL;                                                                           \
    (size) <= LARGE;                                                                               \
    (size) *= LARGE / SMALL

/* Members as in mtpool_request. */
#define REQUEST(...) (&(mtpool_request){.struct_size = sizeof(mtpool_request), __VA_ARGS__})

struct rig {
    mtpool *pool;
    struct fake_device *device; /* NULL on the host */
    struct fake_features features;
};

struct rig rig_open(const char *options);
/* The same, with a device that has only so many bytes and packs its chunks end to end. */
struct rig rig_open_bounded(size_t capacity, const char *options);
/* A pool whose chunks are blocks of the parent's, with the same streams. Close it with
 * mtpool_destroy(). `parent` must outlive it. */
struct rig rig_open_inside(struct rig *parent, const char *options);
/* Checks the figures against the device's, destroys the pool, and checks for leaks. */
void rig_close(const struct rig *rig);

/* How often a step of the supply has run, from the JSON report. */
uint64_t rig_step_runs(const struct rig *rig, const char *step);

/* Must succeed, with memory that no work touches. */
void *rig_alloc(const struct rig *rig, size_t size);
/* Allocates and frees often enough for the calling thread to cache this size. */
void rig_warm(const struct rig *rig, size_t size);

/* A native stream and the pool's view of it. */
struct queue {
    const struct rig *rig;
    struct fake_stream *native;
    mtpool_stream *stream;
};

struct queue queue_open(const struct rig *rig);
void queue_close(const struct queue *queue);
/* Fails the case unless the queue may use the new block now; then queues work on all of it. */
void queue_use_new(const struct queue *queue, const void *block);
/* Must succeed; then as lane_use_new(). */
void *queue_alloc(const struct queue *queue, size_t size);

/* Takes blocks until the pool, which needs a limit, refuses; fails the case if one of them is still
 * in use; frees them all; and returns how many bytes it asked for and got. */
size_t rig_exhaust(const struct rig *rig, size_t size, uint64_t flags);
size_t queue_exhaust(const struct queue *queue, size_t size, uint64_t flags);

/* Checks that the whole of a pool's limit is to be had, apart from the slivers that aligning slabs
 * leaves in a chunk, and that nothing is still waiting. */
void queue_check_all_available(const struct queue *queue, size_t size, uint64_t flags);
void rig_check_all_available(const struct rig *rig, size_t size, uint64_t flags);

#endif
