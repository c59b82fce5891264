/* Control of a simulated driver: libcuda.so.1, or the HIP, ACL or CNRT library.
 *
 * Link a test with one of tests/sim/lib{cuda,amdhip64,acl_rt,cnrt}.la (libcuda.la exists under the
 * automake conditional HAVE_CUDA) and include "sim/sim.h". The library then is already loaded when
 * a back end asks dlopen for it:
 *
 *     void *native = sim_stream_create(0);           as cudaStreamCreate on device 0
 *     mtpool_stream *stream = mtpool_stream_attach(mtpool_get("cuda:0"), native);
 *     void *block = mtpool_alloc_async(stream, size);
 *     sim_stream_hold(native);
 *     sim_launch(native, block, size);               a kernel that cannot finish yet
 *     mtpool_free_async(stream, block);
 *     sim_launch(other, another_block, size);        ends the test if the two overlap
 *     sim_stream_release(native);
 *
 * Whatever a real driver leaves undefined, and any early reuse or release, prints a TAP comment and
 * ends the process with SIM_EXIT_MISUSE. The host cannot read or write device memory; pinned
 * memory it can. Every call may be made from any thread.
 *
 * runtime/runtime.h describes a second libcuda.so.1, for PyTorch and CuPy, which has all this too.
 */
#ifndef TESTS_SIM_H
#define TESTS_SIM_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SIM_EXIT_MISUSE = 70,
    SIM_MAX_DEVICES = 4,
    SIM_PAGE = 2 << 20 /* of virtual memory */
};

/* ---- The machine ---- */

struct sim_machine {
    /* false: the caller is an allocator, which may rely on nothing that the header leaves open.
     * Otherwise the CUDA driver does what programs rely on: a free waits for the device, a mistake
     * that has an error code returns it, and the last release of a primary context ends it. */
    bool serves_programs;

    int devices;                /* 2 */
    size_t device_memory;       /* 1 GiB each */
    size_t pinned_memory;       /* no bound */
    bool virtual_memory;        /* true */
    bool virtual_rdma;          /* true: pages may be made for GPUDirect RDMA */
    bool peer_access;           /* true */
    int max_peers;              /* 8: the other devices that may be given access to one's memory */
    bool exportable_memory;     /* true: pages may be made for export as file descriptors */
    bool registers_host_memory; /* true */
    /* false. cuda.h leaves open whether a green context's stream is "from the same context" as an
     * event of the primary one. */
    bool green_streams_refuse_events;
    int driver_version; /* 13000 */
    /* 0. A device takes microseconds to pass an event, even on an idle stream. Here that is the
     * time of so many queries, of any events, or of a synchronize. */
    unsigned event_latency;
    /* 64 MiB. A larger copy or fill is ordered and checked like any other, but moves no data, so
     * that a full device needs little of the host's memory. */
    size_t copy_limit;
    /* true. Otherwise the questions that a real driver answers without a lock take none here, and
     * are neither counted nor made to fail. */
    bool counts_cheap_queries;
    bool races_are_misuse; /* true. Otherwise early reuse shows only as wrong data. */
    /* false. Pages may be unmapped under a test's graph, as long as they are back for a replay. */
    bool graphs_survive_unmapping;
    bool misuse_aborts; /* false. For a backtrace, in place of SIM_EXIT_MISUSE. */
};

/* Change it before the first driver call. */
struct sim_machine *sim_machine(void);

/* "cuda", "hip", "ascend" or "mlu". */
const char *sim_place(void);

/* As cudaSetDevice. A thread starts with no device, which reads as -1. */
void sim_set_device(int device);
int sim_current_device(void);
/* Makes the device's green context current. NULL is then that context's own default stream. */
void sim_set_green_context(int device);
/* Whether the calling thread has a context pushed, its capture mode changed or an error left. */
bool sim_thread_is_disturbed(void);

/* Another process now holds this much of the device. */
void sim_set_foreign_bytes(int device, size_t bytes);

/* ---- Streams ----
 * Work finishes as late as it may: when somebody waits for it, when an event behind it is polled a
 * third time, or when 64 later launches push it out. Held work does not finish, and a thread that
 * waits for it blocks. NULL is the default stream of the thread's device. Handle 2 is the
 * calling thread's own stream there: it and the default stream wait for each other, and when the
 * thread ends its work runs on. */

void *sim_stream_create(int device);
/* A stream of a context other than the device's primary one. */
void *sim_stream_create_foreign(int device);
/* A stream of the device's green context, which a wait for the primary one covers. */
void *sim_stream_create_green(int device);
/* Its work runs on, and the next stream gets its handle. */
void sim_stream_destroy(void *stream);

void sim_stream_hold(void *stream);
/* Ends a hold, if any, and waits for the stream's work. */
void sim_stream_release(void *stream);
/* The same for every stream, destroyed ones too. */
void sim_release_all(void);
/* Later work on `waiter` follows the work queued so far on `stream`. */
void sim_stream_wait(void *waiter, void *stream);

/* Queues work that writes this range. It is a misuse if the stream's device cannot reach the range,
 * or if unfinished work that the stream does not follow touches it. */
void sim_launch(void *stream, const void *address, size_t size);
/* Whether unfinished work touches this range. */
bool sim_is_busy(const void *address, size_t size);
bool sim_can_reach(int device, const void *address, size_t size);
/* Whether a NIC can register the device memory at this address. */
bool sim_can_register(const void *address);

/* ---- Graphs ----
 * Captures are in global mode, on blocking streams. A graph's memory must stay until it is
 * destroyed. */

struct sim_graph;

void sim_capture_begin(void *stream);
struct sim_graph *sim_capture_end(void *stream);
void sim_graph_launch(struct sim_graph *graph, void *stream);
void sim_graph_destroy(struct sim_graph *graph);

/* ---- Faults and figures ---- */

enum sim_call {
    SIM_INIT,
    SIM_QUERY, /* about the machine, a context or a stream */
    SIM_RETAIN,
    SIM_ALLOC, /* device memory, pinned memory or a page */
    SIM_FREE,  /* of the same */
    SIM_RESERVE,
    SIM_MAP,
    SIM_SET_ACCESS,
    SIM_SYNCHRONIZE,
    SIM_EVENT_CREATE,
    SIM_EVENT_RECORD,
    SIM_EVENT_QUERY, /* or of a stream's progress */
    SIM_EVENT_DESTROY,
    SIM_STREAM_CREATE,
    SIM_STREAM_WAIT,
    SIM_LAUNCH, /* of a kernel, a copy, a fill or a graph, through the vendor's interface */
    SIM_ANY_CALL
};

/* Each library has its own codes for these. */
enum sim_result {
    SIM_OK,
    SIM_NOT_READY,
    SIM_OUT_OF_MEMORY,
    SIM_NOT_INITIALIZED,
    SIM_NO_DEVICE,
    SIM_NO_CONTEXT,
    SIM_WRONG_CONTEXT,
    SIM_CAPTURE_IN_THE_WAY,
    SIM_DEVICE_LOST,
    SIM_UNKNOWN_ERROR,
    /* Only CUDA has codes for the rest. */
    SIM_INVALID_VALUE,
    SIM_INVALID_DEVICE,
    SIM_ILLEGAL_STATE,
    SIM_SHUT_DOWN,
    SIM_TOO_MANY_PEERS,
    SIM_PEER_ALREADY_ENABLED,
    SIM_CAPTURE_FORBIDS,
    SIM_CAPTURE_RUINED,
    SIM_CAPTURES_MERGE,
    SIM_CAPTURE_UNMATCHED,
    SIM_CAPTURE_UNJOINED,
    SIM_CAPTURE_ISOLATED,
    SIM_CAPTURED_EVENT,
    SIM_CAPTURE_WRONG_THREAD,
    SIM_CONTEXT_DESTROYED,
    SIM_RESULTS
};

/* After `successes` more calls of this kind, `failures` of them answer `result`. */
void sim_fail(enum sim_call call, unsigned successes, unsigned failures, enum sim_result result);
/* Runs once, just before the next event is recorded on a stream, as another thread might. */
void sim_before_next_record(void (*action)(void));
/* The same, before a stream is next made to wait for an event. */
void sim_before_next_wait(void (*action)(void));
/* Runs inside the next reset of a primary context: `before` where a real driver calls back into
 * libraries, and `after` once the memory is gone. Either may be NULL. */
void sim_during_next_reset(void (*before)(void), void (*after)(void));
/* The calling thread's last error in HIP or CNRT, as a failed launch leaves it. */
void sim_set_last_error(enum sim_result result);
enum sim_result sim_last_error(void);
/* A kernel has crashed: every call that involves a device fails from now on. */
void sim_lose_devices(void);

size_t sim_calls(enum sim_call call);
/* What an H100's driver would have taken for the calls that get and return memory. */
size_t sim_driver_nanoseconds(void);
size_t sim_device_bytes(int device);
size_t sim_peak_device_bytes(int device);
size_t sim_pinned_bytes(void);
size_t sim_address_ranges(void);
/* Memory handles, created or imported, that are still unreleased or mapped. */
size_t sim_live_handles(void);
size_t sim_live_events(void);
/* Live streams that were made through the vendor's interface, not by sim_stream_create(). */
size_t sim_library_streams(void);
/* References to the device's primary context; sim_set_device() and streams share one. */
int sim_context_references(int device);

/* Runs at the start of each cuGetProcAddress, with the place where the caller wants the answer. */
void sim_watch_lookups(void (*watch)(const char *name, int version, void **place));

#ifdef __cplusplus
}
#endif
#endif
