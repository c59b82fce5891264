/* A strict, thread-safe back end. Its memory faults when touched, its chunks are only 256-byte
 * aligned, and any breach of backend.h fails the running case. */
#ifndef TESTS_FAKE_DEVICE_H
#define TESTS_FAKE_DEVICE_H

#include <mtpool/backend.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FAKE_ALIGNMENT = 256
};

/* All zero gives plain memory without a bound and without streams. */
struct fake_features {
    size_t capacity;    /* nonzero also gives memory_info */
    size_t granularity; /* nonzero gives virtual memory */
    bool synchronize;
    bool fences;
    bool device_fence;
    bool cpu_access; /* the flag alone: see `writable` */
    bool writable;   /* real memory, for tests that fill their blocks */
    bool packed;     /* each chunk starts where another ends; needs a capacity */
};

struct fake_device;

struct fake_device *fake_device_create(struct fake_features features);
/* Call it after mtpool_destroy(). A chunk, range or fence left over fails the case, unless the
 * device was made to refuse a call that giving it back takes. */
void fake_device_destroy(struct fake_device *device);

/* The table's context is the device. */
const mtpool_backend *fake_device_backend(const struct fake_device *device);
/* Fails the case if the pool cannot be made. Several pools may share a device. */
mtpool *fake_device_pool(struct fake_device *device, const char *options);

/* ---- Watching and disturbing ---- */

enum fake_call {
    FAKE_ALLOC,
    FAKE_FREE,
    FAKE_MEMORY_INFO,
    FAKE_SYNCHRONIZE,
    FAKE_FENCE_RECORD,
    FAKE_FENCE_QUERY,
    FAKE_FENCE_DESTROY, /* cannot fail */
    FAKE_STREAM_CHECK,
    FAKE_FENCE_RECORD_DEVICE,
    FAKE_RESERVE,
    FAKE_COMMIT,
    FAKE_DECOMMIT,
    FAKE_UNRESERVE,
    FAKE_ANY_CALL
};

/* Failed calls count too. */
uint64_t fake_device_calls(struct fake_device *device, enum fake_call call);
/* Allocated and committed bytes. */
size_t fake_device_bytes(struct fake_device *device);
size_t fake_device_peak_bytes(struct fake_device *device);
size_t fake_device_live_fences(struct fake_device *device);

#define FAKE_FOREVER UINT64_MAX

/* Lets `skip` more such calls pass, then answers `count` of them with `status`. */
struct fake_fault {
    enum fake_call call;
    uint64_t skip;
    uint64_t count;
    mtpool_status status;
};

/* Replaces the earlier fault. */
void fake_device_inject(struct fake_device *device, struct fake_fault fault);
/* Ends the fault, and returns how many calls it failed. */
uint64_t fake_device_heal(struct fake_device *device);

/* Runs at the start of every call with nothing held, so it may block the caller. */
typedef void fake_observer(void *context, enum fake_call call);
void fake_device_observe(struct fake_device *device, fake_observer *observer, void *context);

/* ---- Streams ----
 * Work stays queued until the test finishes it or the pool waits for it, which means a synchronize
 * or FAKE_PATIENCE queries of one fence. Work behind a hold outlasts those too. */

/* More polls than a pool makes before it grows, but few more: a waiting pool naps between them. */
enum {
    FAKE_PATIENCE = 20
};

/* Its address is the native handle. */
struct fake_stream;

struct fake_stream *fake_stream_create(struct fake_device *device);
/* Queued work runs on. Showing the handle to the device again fails the case. */
void fake_stream_destroy(struct fake_stream *stream);
/* Makes a new stream with the handle of a destroyed one, as drivers do. */
void fake_stream_recreate(struct fake_stream *stream);

/* Queues work that touches these bytes, which must have memory behind them. */
void fake_stream_launch(struct fake_stream *stream, const void *address, size_t size);
/* Orders the stream's later work after all that `earlier` has queued so far. */
void fake_stream_wait(struct fake_stream *stream, const struct fake_stream *earlier);
/* Finishes the stream's work, and the work that it waits for. None of it may be held. */
void fake_stream_finish(struct fake_stream *stream);

/* Work queued from now on cannot finish until the release, and a synchronize blocks. */
void fake_stream_hold(struct fake_stream *stream);
/* Ends the hold and finishes the stream. */
void fake_stream_release(struct fake_stream *stream);

/* Meanwhile the stream's fences answer MTPOOL_NOT_READY, and a synchronize or a fence of the whole
 * device fails the case. */
void fake_stream_set_capturing(struct fake_stream *stream, bool capturing);

/* Whether unfinished work touches these bytes, other than work that the next launch on `user` would
 * come after. With no `user`, any such work counts. */
bool fake_device_is_busy(struct fake_device *device, const void *address, size_t size,
                         const struct fake_stream *user);

#ifdef __cplusplus
}
#endif
#endif
