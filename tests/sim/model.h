/* What the simulated libraries share. Each vendor's file only translates to these calls. */
#ifndef TESTS_SIM_MODEL_H
#define TESTS_SIM_MODEL_H

#include "sim/sim.h"
#include "tool/driver_costs.h"

#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Defined by the vendor's file. */
extern const struct model_vendor {
    const char *place;
    size_t alignment;           /* memory gets this much and no more */
    size_t alloc_page;          /* device allocations above half of it take whole ones; may be 0 */
    bool needs_context;         /* otherwise a thread without a device uses device 0 */
    bool rerecord_is_undefined; /* of a pending event */
    bool query_reads_stream;    /* the one that the event was last recorded on */
} model_vendor;

/* ---- machine.c ---- */

enum {
    MODEL_CAPTURE_GLOBAL,
    MODEL_CAPTURE_THREAD_LOCAL,
    MODEL_CAPTURE_RELAXED
};

extern _Thread_local struct model_thread {
    int context; /* -1 for none */
    int pushed;
    int capture_mode;
    enum sim_result last_error;
    bool in_runtime; /* the call came through the CUDA runtime, not through the driver */
} model_thread __attribute__((tls_model("initial-exec")));

/* If set, runs before the driver starts, and may still change the machine. */
extern void (*model_configure)(void);

__attribute__((noreturn, format(printf, 1, 2))) void model_misuse(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : model_misuse(__VA_ARGS__))

/* For a mistake that has an error code. Programs catch those of the runtime and go on, so they get
 * the code. An allocator has no excuse, so a call of the driver ends as a misuse. */
enum sim_result model_refuse(enum sim_result result, const char *mistake);
/* Whether the caller is a program: the runtime's, or any on a machine that serves programs. */
bool model_caller_is_program(void);

/* Returns from the caller unless the result is SIM_OK. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        enum sim_result tried = (call);                                                            \
        if (tried != SIM_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

/* Zeroed, and never NULL. */
__attribute__((returns_nonnull)) void *model_new(size_t size);
uint64_t model_nanoseconds(void);

/* One lock guards the model, from LOCKED to the end of the scope. It does not nest. */
#define LOCKED __attribute__((cleanup(model_unlock), unused)) int locked = model_lock()
int model_lock(void);
void model_unlock(const int *locked);
void model_sleep(void);
/* For what no thread of this process will announce. */
void model_sleep_briefly(void);
void model_wake(void);

/* Under the lock: counts a driver call, applies the rules common to all, and may fail it. */
enum sim_result model_admit(enum sim_call call);
#define DRIVER_CALL(call)                                                                          \
    LOCKED;                                                                                        \
    TRY(model_admit(call))

/* Under the lock. */
bool model_is_lost(void);
void model_spend(enum driver_call call, size_t size);
/* Starts the driver, unless it has been started before. */
void model_start(void);

/* Takes no lock. */
bool model_is_running(void);

enum sim_result model_init(void);
enum sim_result model_query(void);
/* For a question about the calling thread, which a real driver answers without a lock. */
enum sim_result model_cheap_query(void);
enum sim_result model_count_devices(int *count);
enum sim_result model_exchange_capture_mode(int *mode);

/* For libraries that keep a last error for each thread. */
enum sim_result model_remember(enum sim_result result);
enum sim_result model_take_last_error(void);

/* ---- contexts.c ---- */

/* Each device has four contexts. The primary one has the device's number; the others add these. */
enum {
    MODEL_FOREIGN = SIM_MAX_DEVICES,
    MODEL_CREATED = 2 * SIM_MAX_DEVICES, /* by cuCtxCreate, and only one at a time */
    MODEL_GREEN = 3 * SIM_MAX_DEVICES,
    MODEL_CONTEXTS = 4 * SIM_MAX_DEVICES
};

/* The primary context for a green one, and otherwise the context itself. */
static inline int model_regular_context(int context)
{
    return context >= MODEL_GREEN ? context - MODEL_GREEN : context;
}

/* Under the lock. */
void model_application_uses(int device);
/* The context in which a driver call of this thread acts, and its device. */
int model_context(void);
int model_device(void);
/* Gives a program the error for a context that is missing or has ended. */
enum sim_result model_check_context(void);

enum sim_result model_retain(int device);
enum sim_result model_release(int device);
enum sim_result model_reset(int device);
bool model_primary_is_active(int device);
enum sim_result model_context_create(int device);
enum sim_result model_context_destroy(int context);
/* Makes the primary context current, as the runtime does. Locks only at a device's first use. */
enum sim_result model_use_device(int device);
enum sim_result model_switch(int context);

/* ---- memory.c ---- */

enum {
    MODEL_PINNED = SIM_MAX_DEVICES, /* in place of a device */
    MODEL_PAGEABLE = -1
};

/* An allocation or a mapping. */
struct model_extent {
    uintptr_t start;
    size_t size;
    int device; /* or one of the two above */
    bool is_virtual;
    int context;
    uint64_t id; /* never reused */
    unsigned host_flags;
    bool synchronizes_copies;
};

enum sim_result model_alloc(void **base, size_t size);
/* The memory goes back at the first synchronize or allocation after the stream has got there. */
enum sim_result model_free_async(void *base, void *stream);
enum sim_result model_set_host_flags(void *base, unsigned flags);
enum sim_result model_set_synchronous(const void *address, bool is_synchronous);
enum sim_result model_free(void *base);
enum sim_result model_alloc_pinned(void **base, size_t size, bool portable);
enum sim_result model_free_pinned(void *base);
enum sim_result model_register(void *base, size_t size);
enum sim_result model_unregister(void *base);
enum sim_result model_memory_info(size_t *available, size_t *total);
enum sim_result model_locate(const void *address, struct model_extent *extent);

/* Under the lock. */
/* Finishes the context's work, and frees what was allocated in it. */
void model_end_context(int context);
struct model_extent model_extent_at(uintptr_t address);
void model_finish_async_frees(void);
bool model_can_reach(int device, uintptr_t start, size_t size);

/* ---- virtual.c ---- */

struct model_page;

struct model_page_traits {
    size_t size;
    int device;
    bool rdma;
    bool exportable;
};

enum sim_result model_reserve(void **base, size_t size, size_t alignment);
enum sim_result model_unreserve(void *base, size_t size);
enum sim_result model_page_create(struct model_page **page, struct model_page_traits traits);
enum sim_result model_page_retain(struct model_page **page, const void *address);
enum sim_result model_page_release(struct model_page *page);
enum sim_result model_page_describe(const struct model_page *page,
                                    struct model_page_traits *traits);
enum sim_result model_page_export(struct model_page *page, int *descriptor);
enum sim_result model_page_import(struct model_page **page, int descriptor);
enum sim_result model_map(void *address, size_t size, struct model_page *page);
enum sim_result model_unmap(void *address, size_t size);
/* The masks have a bit for each device. */
enum sim_result model_set_access(void *address, size_t size, unsigned granted, unsigned revoked);

/* ---- peers.c ---- */

enum sim_result model_enable_peer(int owner);
/* Under the lock. Counts these devices among the owner's peers, if the machine allows so many. */
enum sim_result model_add_peers(int owner, unsigned device_mask);

/* ---- sharing.c ---- */

/* Names memory or an event to another process. It fits in CUDA's IPC handles. */
struct model_ticket {
    int process;
    int file;
    int64_t offset;
};

enum sim_result model_share(void *base, struct model_ticket *ticket);
enum sim_result model_open_shared(void **base, struct model_ticket ticket);
enum sim_result model_close_shared(void *base);

/* ---- streams.c ---- */

enum model_stream_kind {
    MODEL_STREAM_DEFAULT,
    /* From sim_stream_create(), with the worst of both kinds: no order with the default stream, yet
     * its capture bars that. */
    MODEL_STREAM_OF_TEST,
    MODEL_STREAM_OF_LIBRARY, /* from an interface that has no launch here, so it only waits */
    MODEL_STREAM_BLOCKING,
    MODEL_STREAM_NON_BLOCKING
};

struct model_stream_traits {
    enum model_stream_kind kind;
    int priority;
    uint64_t id;
};

/* Under the lock. */
bool model_stream_captures(void *stream);

enum sim_result model_synchronize(void);
enum sim_result model_stream_create(void **stream);
enum sim_result model_stream_open(void **stream, bool blocking, int priority);
enum sim_result model_stream_close(void *stream);
enum sim_result model_stream_query(void *stream);
enum sim_result model_stream_synchronize(void *stream);
enum sim_result model_stream_finish_and_destroy(void *stream);
enum sim_result model_stream_context(void *stream, int *context);
enum sim_result model_stream_describe(void *stream, struct model_stream_traits *traits);

/* ---- launches.c ---- */

/* Rows of bytes. */
struct model_span {
    uintptr_t start;
    size_t width;
    size_t rows;
    size_t pitch;
    int user; /* the device that must reach them, or MODEL_PAGEABLE. The model fills it in. */
};

static inline struct model_span model_bytes(const void *start, size_t size)
{
    return (struct model_span){.start = (uintptr_t)start, .width = size, .rows = 1, .pitch = size};
}

enum model_copy_kind {
    MODEL_COPY_ASYNC,
    MODEL_COPY_SYNC,
    MODEL_COPY_BETWEEN_PEERS /* each device reaches its own side */
};

/* A kernel changes no data, and lasts at least so long. */
enum sim_result model_launch(void *stream, uint64_t nanoseconds);
enum sim_result model_copy(void *stream, struct model_span to, struct model_span from,
                           enum model_copy_kind kind);
enum sim_result model_fill(void *stream, struct model_span to, unsigned char byte);

/* ---- captures.c ---- */

struct model_capture_info {
    struct sim_graph *graph; /* NULL outside a capture */
    uint64_t id;
    bool ruined;
};

/* Takes no lock. */
bool model_any_capture(void);

/* Under the lock. */
bool model_is_capturing(int device); /* -1 for any */
bool model_test_is_capturing(void);
/* For the calls that the thread's capture mode governs. */
enum sim_result model_check_unsafe_call(void);

enum sim_result model_capture_begin(void *stream, int mode);
enum sim_result model_capture_end(void *stream, struct sim_graph **captured);
enum sim_result model_capture_info(void *stream, struct model_capture_info *info);
enum sim_result model_stream_is_capturing(void *stream, bool *capturing);

/* ---- graphs.c ---- */

/* An executable graph is one more reference to the captured one. */
enum sim_result model_graph_retain(struct sim_graph *graph);
enum sim_result model_graph_release(struct sim_graph *graph);
/* `destroy` runs under the lock, when the graph's last reference has gone. */
enum sim_result model_graph_attach(struct sim_graph *graph, void (*destroy)(void *), void *object);
enum sim_result model_graph_count_nodes(struct sim_graph *graph, size_t *count);
enum sim_result model_graph_launch(struct sim_graph *graph, void *stream);

/* ---- events.c ---- */

/* Under the lock. */
void model_events_note_synchronize(void);

enum sim_result model_event_create(void **handle);
enum sim_result model_event_create_shareable(void **handle);
enum sim_result model_event_share(void *handle, struct model_ticket *ticket);
enum sim_result model_event_open_shared(void **handle, struct model_ticket ticket);
enum sim_result model_event_record(void *handle, void *stream);
enum sim_result model_event_record_device(void *handle, int context);
/* A stream's wait by HIP's rules, and by CUDA's. */
enum sim_result model_event_await(void *handle, void *waiter);
enum sim_result model_event_follow(void *handle, void *waiter);
enum sim_result model_event_query(void *handle);
enum sim_result model_event_synchronize(void *handle);
/* When a finished event was recorded, by the host's clock. */
enum sim_result model_event_time(void *handle, uint64_t *nanoseconds);
enum sim_result model_event_destroy(void *handle);

#pragma GCC visibility pop

#endif
