/* What the simulated libraries share. Each vendor's file only translates to these calls. */
#ifndef TESTS_SIM_MODEL_H
#define TESTS_SIM_MODEL_H

#include "sim/sim.h"

#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Defined by the vendor's file. */
extern const struct model_vendor {
    const char *place;
    size_t alignment;           /* memory gets this much and no more */
    bool needs_context;         /* otherwise a thread without a device uses device 0 */
    bool rerecord_is_undefined; /* of a pending event */
    bool query_reads_stream;    /* the one that the event was last recorded on */
} model_vendor;

/* ---- machine.c ---- */

enum {
    MODEL_CAPTURE_RELAXED = 2
};

/* Each device has three contexts. The primary one has the device's number; the others add these. */
enum {
    MODEL_FOREIGN = SIM_MAX_DEVICES,
    MODEL_GREEN = 2 * SIM_MAX_DEVICES,
    MODEL_CONTEXTS = 3 * SIM_MAX_DEVICES
};

/* The primary context for a green one, and otherwise the context itself. */
static inline int model_regular_context(int context)
{
    return context >= MODEL_GREEN ? context - MODEL_GREEN : context;
}

extern _Thread_local struct model_thread {
    int context; /* -1 for none */
    int pushed;
    int capture_mode;
    enum sim_result last_error;
} model_thread;

__attribute__((noreturn, format(printf, 1, 2))) void model_misuse(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : model_misuse(__VA_ARGS__))

/* One lock guards the model, from LOCKED to the end of the scope. It does not nest. */
#define LOCKED __attribute__((cleanup(model_unlock), unused)) int locked = model_lock()
int model_lock(void);
void model_unlock(const int *locked);
void model_sleep(void);
void model_wake(void);

/* Under the lock: counts a driver call, applies the rules common to all, and may fail it. */
enum sim_result model_admit(enum sim_call call);
#define DRIVER_CALL(call)                                                                          \
    LOCKED;                                                                                        \
    enum sim_result admitted = model_admit(call);                                                  \
    if (admitted != SIM_OK)                                                                        \
    return admitted

/* Under the lock. */
bool model_is_lost(void);
void model_application_uses(int device);
/* The device on which a driver call of this thread acts. */
int model_device(void);

enum sim_result model_init(void);
enum sim_result model_query(void);
enum sim_result model_count_devices(int *count);
enum sim_result model_retain(int device);
enum sim_result model_release(int device);
enum sim_result model_switch(int context);
enum sim_result model_exchange_capture_mode(int *mode);

/* For libraries that keep a last error for each thread. */
enum sim_result model_remember(enum sim_result result);
enum sim_result model_take_last_error(void);

/* ---- memory.c ---- */

enum sim_result model_alloc(void **base, size_t size);
enum sim_result model_free(void *base);
enum sim_result model_alloc_pinned(void **base, size_t size, bool portable);
enum sim_result model_free_pinned(void *base);
enum sim_result model_memory_info(size_t *available, size_t *total);

struct model_page;

enum sim_result model_reserve(void **base, size_t size, size_t alignment);
enum sim_result model_unreserve(void *base, size_t size);
enum sim_result model_page_create(struct model_page **page, size_t size, int device, bool rdma);
enum sim_result model_page_release(struct model_page *page);
enum sim_result model_map(void *address, size_t size, struct model_page *page);
enum sim_result model_unmap(void *address, size_t size);
enum sim_result model_set_access(void *address, size_t size, unsigned device_mask);

/* Under the lock. */
bool model_can_reach(int device, uintptr_t start, size_t size);

/* ---- streams.c ---- */

/* The work on one queue up to some point. */
struct model_mark {
    struct model_queue *queue;
    uint64_t position;
};

/* Under the lock. */
bool model_is_busy(uintptr_t start, size_t size);
bool model_is_in_graph(uintptr_t start, size_t size);
bool model_is_capturing(int device); /* -1 for any */
bool model_stream_captures(void *stream);
/* Unlike a handle, a serial is never reused. Default streams have 0. */
uint64_t model_stream_serial(void *stream);
/* NULL if that stream has been destroyed. */
void *model_stream_with_serial(uint64_t serial);
void model_stream_await(void *stream, struct model_mark mark);
struct model_mark model_mark_stream(void *stream);
struct model_mark model_mark_device(int device);
int model_context_of(struct model_mark mark);
bool model_is_reached(struct model_mark mark);
/* False if a hold is in the way. */
bool model_run_to(struct model_mark mark);

enum sim_result model_synchronize(void);
enum sim_result model_stream_create(void **stream);
enum sim_result model_stream_query(void *stream);
enum sim_result model_stream_finish_and_destroy(void *stream);
enum sim_result model_stream_context(void *stream, int *context);
enum sim_result model_stream_is_capturing(void *stream, bool *capturing);

/* ---- events.c ---- */

/* Under the lock. */
void model_events_note_synchronize(void);

enum sim_result model_event_create(void **handle);
enum sim_result model_event_record(void *handle, void *stream);
enum sim_result model_event_record_device(void *handle, int context);
enum sim_result model_event_await(void *handle, void *waiter);
enum sim_result model_event_query(void *handle);
enum sim_result model_event_destroy(void *handle);

#pragma GCC visibility pop

#endif
