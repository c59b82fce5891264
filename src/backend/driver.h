/* The interface to a vendor's driver: a library that is loaded at its first use, and a table of the
 * calls that a place needs. Each vendor's file fills in one struct mtp_driver. */
#ifndef MTP_BACKEND_DRIVER_H
#define MTP_BACKEND_DRIVER_H

#include "backend/place.h"

#include <stdatomic.h>

enum {
    MTP_MAX_DEVICES = 64, /* so that a set of devices fits in one word */
    MTP_NO_DEVICE = -1
};

struct mtp_symbol {
    const char *name;
    void *function_pointer; /* where to store the function's address */
    bool optional;
};

/* A vendor's file lists its functions once, as X(name, type). These macros turn that list into a
 * struct of function pointers named `api`, and into the table of symbols that fills it. */
#define MTP_API_FIELD(name, type) __typeof__(type) *(name);
#define MTP_API_SYMBOL(name, type) {#name, (void *)&api.name, false},

/* Makes a call into a runtime that keeps a last error for each thread, and returns the call's code.
 * The program would mistake an error from our call for its own, so the error is cleared, unless an
 * earlier error was still unread. */
#define MTP_KEEPING_LAST_ERROR(peek_error, take_error, call)                                       \
    ({                                                                                             \
        bool was_clean = (peek_error)() == 0;                                                      \
        __auto_type call_code = (call);                                                            \
        if (call_code != 0 && was_clean)                                                           \
            (take_error)();                                                                        \
        call_code;                                                                                 \
    })

/* The state of a thread between entering a device and leaving it. The vendor's `enter` saves in the
 * `previous` members what its `leave` must restore. */
struct mtp_visit {
    const struct mtp_driver *driver;
    int device;
    void *context;
    int previous_device;
    void *previous_context;
    unsigned previous_capture_mode;
};

struct mtp_stream_location {
    int device;
    void *context; /* not set by a vendor that has no contexts */
    bool is_green; /* the stream is in a green context, whose parent is `context` */
};

/* The progress of loading a driver. It is zero until the first use. */
struct mtp_driver_state {
    atomic_int stage;
    atomic_uint process; /* the process that began to load the driver */
    int device_count;
    char failure[256];
};

struct mtp_device_place;

typedef mtpool_status mtp_is_capturing_fn(void *stream, bool *capturing);

/* A vendor's calls. Each call that fails notes the cause. Those marked "optional" may be NULL. */
struct mtp_driver {
    const char *name;
    const char *const *libraries;     /* in order of preference; ends with NULL */
    const struct mtp_symbol *symbols; /* ends with an entry that has no name */
    struct mtp_driver_state *state;
    size_t alignment;
    size_t alloc_granularity; /* as in mtpool_backend; 0 if unknown */
    /* Whether handle 1 also means the default stream, and handle 2 the per-thread stream. */
    bool has_cuda_stream_handles;

    mtpool_status (*start)(int *device_count);
    mtpool_status (*current_device)(int *device); /* may give MTP_NO_DEVICE */
    /* Optional; only for a vendor that has green contexts. */
    void *(*current_context)(void);
    /* Optional. Whether anything in this process has started the device. */
    bool (*device_is_used)(int device);

    /* Optional. These take and drop a reference to the device's context. */
    mtpool_status (*retain)(int device, void **context);
    void (*release)(int device);

    /* Makes the device current, and allows this thread to call the driver while other threads
     * capture graphs. */
    mtpool_status (*enter)(struct mtp_visit *visit);
    void (*leave)(struct mtp_visit *visit);

    /* The remaining calls are made between `enter` and `leave`, unless they say otherwise. */
    mtpool_status (*alloc)(size_t size, void **base);
    mtpool_status (*free)(void *base);
    mtpool_status (*alloc_pinned)(size_t size, void **base);
    mtpool_status (*free_pinned)(void *base);
    mtpool_status (*memory_info)(size_t *available, size_t *total);
    mtpool_status (*synchronize)(void);

    /* Optional. `can_register` tells whether every device can use host memory at its host address
     * after `register_host`. */
    bool (*can_register)(void);
    mtpool_status (*register_host)(void *base, size_t size);
    mtpool_status (*unregister_host)(void *base);

    /* Optional. Returns MTPOOL_NOT_READY if the stream cannot be queried now. */
    mtpool_status (*locate_stream)(void *stream, struct mtp_stream_location *location);
    mtp_is_capturing_fn *stream_is_capturing; /* optional */
    mtpool_status (*event_create)(void **event);
    /* Returns MTPOOL_INVALID_ARGUMENT if the stream does not accept events of the current
     * context. */
    mtpool_status (*event_record)(void *event, void *stream);
    mtpool_status (*event_query)(void *event);
    void (*event_destroy)(void *event);

    /* Optional, but all four or none. If a driver has them, its fences are recorded on relay
     * streams: see relay.c. */
    mtpool_status (*stream_create)(void **stream);
    mtpool_status (*stream_wait)(void *stream, void *event);
    mtpool_status (*stream_query)(void *stream);
    void (*stream_destroy)(void *stream);

    /* Optional. `event_record_device` records an event after all work in a context.
     * `can_record_device` tells whether the loaded library supports that, and needs no visit. */
    bool (*can_record_device)(void);
    mtpool_status (*event_record_device)(void *event, void *context);

    /* Optional. `open_virtual` adds the virtual-memory calls to `backend`, if the device supports
     * them. `close_virtual` is called for every place, outside any visit. */
    mtpool_status (*open_virtual)(struct mtp_device_place *place, bool peers,
                                  mtpool_backend *backend);
    void (*close_virtual)(struct mtp_device_place *place);
};

/* Both load the driver if necessary. They return MTPOOL_UNAVAILABLE if there is no driver, or if it
 * was loaded before a fork. */
mtpool_status mtp_driver_count_devices(const struct mtp_driver *driver, int *count);
mtpool_status mtp_driver_current_device(const struct mtp_driver *driver, int *device);

/* Returns MTPOOL_NOT_READY if the stream is capturing a graph. `is_capturing` may be NULL. */
mtpool_status mtp_unless_capturing(mtp_is_capturing_fn *is_capturing, void *stream);

/* Every use of a driver must be between these two calls, which may nest. A driver can crash once
 * exit has torn it down, so from then on mtp_driver_begin() returns MTPOOL_UNAVAILABLE, and must
 * not be followed by an end. mtp_driver_end() returns `status`. */
mtpool_status mtp_driver_begin(void);
mtpool_status mtp_driver_end(mtpool_status status);
bool mtp_process_is_exiting(void);

void mtp_drivers_after_fork(void);

#endif
