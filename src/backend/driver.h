/* A vendor's driver: a library loaded at first use, and the few calls that a place needs of it. */
#ifndef MTP_BACKEND_DRIVER_H
#define MTP_BACKEND_DRIVER_H

#include "backend/place.h"

#include <stdatomic.h>

enum {
    MTP_MAX_DEVICES = 64, /* a set of devices is one word */
    MTP_NO_DEVICE = -1
};

struct mtp_symbol {
    const char *name;
    void *function_pointer; /* the address of one */
    bool optional;
};

/* A vendor lists its functions once, as X(name, type), to make both a struct named `api` and the
 * symbols that fill it. */
#define MTP_API_FIELD(name, type) __typeof__(type) *(name);
#define MTP_API_SYMBOL(name, type) {#name, (void *)&api.name, false},

/* Makes a call into a runtime that keeps each thread's last error, and gives its code. The program
 * would take an error of ours for its own, so that is cleared, unless one was waiting to be read.
 */
#define MTP_KEEPING_LAST_ERROR(peek_error, take_error, call)                                       \
    ({                                                                                             \
        bool was_clean = (peek_error)() == 0;                                                      \
        __auto_type call_code = (call);                                                            \
        if (call_code != 0 && was_clean)                                                           \
            (take_error)();                                                                        \
        call_code;                                                                                 \
    })

/* One thread's stay on a device. The vendor keeps here what it must restore. */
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
    void *context; /* left alone by a vendor without contexts */
    bool is_green; /* it is in a green context, and `context` is the one around that */
};

/* Zero until the first use. */
struct mtp_driver_state {
    atomic_int stage;
    atomic_uint process; /* the one that began to load it */
    int device_count;
    char failure[256];
};

struct mtp_device_place;

typedef mtpool_status mtp_is_capturing_fn(void *stream, bool *capturing);

/* Every call that fails notes its cause. Those marked "?" may be NULL. */
struct mtp_driver {
    const char *name;
    const char *const *libraries;     /* best first, then NULL */
    const struct mtp_symbol *symbols; /* until one without a name */
    struct mtp_driver_state *state;
    size_t alignment;
    size_t alloc_granularity;     /* as in mtpool_backend; 0 if unknown */
    bool has_cuda_stream_handles; /* 1 is the default stream too, and 2 the thread's own */

    mtpool_status (*start)(int *device_count);
    mtpool_status (*current_device)(int *device); /* may give MTP_NO_DEVICE */
    void *(*current_context)(void);               /* ? only of a vendor with green contexts */
    bool (*device_is_used)(int device);           /* ? by anything in this process */

    mtpool_status (*retain)(int device, void **context); /* ? */
    void (*release)(int device);                         /* ? */

    /* Makes the device current, and lets the thread call it while others capture graphs. */
    mtpool_status (*enter)(struct mtp_visit *visit);
    void (*leave)(struct mtp_visit *visit);

    /* The rest run between enter and leave. */
    mtpool_status (*alloc)(size_t size, void **base);
    mtpool_status (*free)(void *base);
    mtpool_status (*alloc_pinned)(size_t size, void **base);
    mtpool_status (*free_pinned)(void *base);
    mtpool_status (*memory_info)(size_t *available, size_t *total);
    mtpool_status (*synchronize)(void);

    /* ? The first says whether every device can use the host's addresses after the second. */
    bool (*can_register)(void);
    mtpool_status (*register_host)(void *base, size_t size);
    mtpool_status (*unregister_host)(void *base);

    /* ? MTPOOL_NOT_READY if the stream cannot be asked now. */
    mtpool_status (*locate_stream)(void *stream, struct mtp_stream_location *location);
    mtp_is_capturing_fn *stream_is_capturing; /* ? */
    mtpool_status (*event_create)(void **event);
    /* MTPOOL_INVALID_ARGUMENT if the stream takes no event of this context. */
    mtpool_status (*event_record)(void *event, void *stream);
    mtpool_status (*event_query)(void *event);
    void (*event_destroy)(void *event);

    /* ? All four or none. A driver that has them gets its fences relayed: see relay.c. */
    mtpool_status (*stream_create)(void **stream);
    mtpool_status (*stream_wait)(void *stream, void *event);
    mtpool_status (*stream_query)(void *stream);
    void (*stream_destroy)(void *stream);

    /* ? The first says whether the loaded library has the second. */
    bool (*can_record_device)(void);
    mtpool_status (*event_record_device)(void *event, void *context);

    /* ? The first adds the virtual-memory group, if the device has it. The second is called
     * outside a visit, for every place. */
    mtpool_status (*open_virtual)(struct mtp_device_place *place, bool peers,
                                  mtpool_backend *backend);
    void (*close_virtual)(struct mtp_device_place *place);
};

/* Both load the driver if need be. Without one, or in a forked child, it is MTPOOL_UNAVAILABLE. */
mtpool_status mtp_driver_count_devices(const struct mtp_driver *driver, int *count);
mtpool_status mtp_driver_current_device(const struct mtp_driver *driver, int *device);

/* MTPOOL_NOT_READY while the stream captures. `is_capturing` may be NULL. */
mtpool_status mtp_unless_capturing(mtp_is_capturing_fn *is_capturing, void *stream);

/* Bracket every use of a driver, and may nest. A driver that exit has torn down can crash, so from
 * then on begin answers MTPOOL_UNAVAILABLE, and needs no end. End returns `status`. */
mtpool_status mtp_driver_begin(void);
mtpool_status mtp_driver_end(mtpool_status status);
bool mtp_process_is_exiting(void);

void mtp_drivers_after_fork(void);

#endif
