/* A thread that enters the gate increments `inside` and then reads `closings`. A thread that begins
 * a capture increments `closings` and then reads `inside`. All four accesses are sequentially
 * consistent, so at least one of the two threads sees the other. */
#include "interposer/captures.h"

#include "interposer/contexts.h"
#include "interposer/driver.h"
#include "interposer/lock.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    POLL_INTERVAL_MICROSECONDS = 100,
    MOST_POLLS = 10000
};

struct capture {
    struct capture *next;
    CUstream stream;
    pthread_t thread; /* tells the per-thread default streams apart */
    CUcontext context;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct capture *captures;
static atomic_uint closings; /* one for each capture, and one for the exit */
static atomic_uint inside;

bool mtp_capture_gate_enter(void)
{
    inside++;
    if (!closings)
        return true;
    inside--;
    return false;
}

void mtp_capture_gate_leave(void)
{
    inside--;
}

/* Closes the gate, and waits for the threads that are inside. The wait is bounded, because one of
 * them may be waiting for a kernel that only the calling thread can end. After a second, such a
 * thread has long since passed the driver's check for captures. */
static void close_gate(void)
{
    closings++;
    for (unsigned polls = 0; inside && !mtp_is_forked_child() && polls < MOST_POLLS; polls++)
        usleep(POLL_INTERVAL_MICROSECONDS);
}

void mtp_capture_gate_close_at_exit(void)
{
    static atomic_flag is_registered = ATOMIC_FLAG_INIT;
    /* Exit handlers run in reverse order. The driver has registered its own by now, so ours runs
     * first. */
    if (!atomic_flag_test_and_set(&is_registered))
        atexit(close_gate);
}

static void drop_capture(struct capture **link)
{
    struct capture *capture = *link;
    *link = capture->next;
    free(capture);
    closings--;
}

void mtp_captures_forget(CUcontext context)
{
    MTP_HOLD(&lock);
    for (struct capture **link = &captures; *link;)
        if ((*link)->context == context)
            drop_capture(link);
        else
            link = &(*link)->next;
}

static void forget_stream(CUstream stream)
{
    if (!closings || mtp_is_forked_child())
        return;
    MTP_HOLD(&lock);
    for (struct capture **link = &captures; *link; link = &(*link)->next)
        if ((*link)->stream == stream && (stream != MTP_CU_STREAM_PER_THREAD ||
                                          pthread_equal((*link)->thread, pthread_self()))) {
            drop_capture(link);
            return;
        }
}

static bool is_not_capturing(CUstream stream)
{
    unsigned status;
    return MTP_DRIVER(cuStreamIsCapturing, stream, &status) == MTP_CUDA_SUCCESS &&
           status == MTP_CU_STREAM_CAPTURE_STATUS_NONE;
}

static struct capture *before_begin(CUstream stream)
{
    struct capture *capture = malloc(sizeof *capture);
    if (!capture)
        return NULL;
    *capture = (struct capture){.stream = stream, .thread = pthread_self()};
    /* Asking a capturing stream for its context would invalidate its capture. */
    if (is_not_capturing(stream))
        MTP_DRIVER(cuStreamGetCtx, stream, &capture->context);
    close_gate();
    return capture;
}

static CUresult after_begin(struct capture *capture, CUresult result)
{
    if (result != MTP_CUDA_SUCCESS) {
        drop_capture(&capture);
        return result;
    }
    MTP_HOLD(&lock);
    capture->next = captures;
    captures = capture;
    return result;
}

/* Calls one of the driver's functions that begin a capture. In a _ptsz variant the null handle
 * means another stream, so `named` is a handle for the stream that is the same in every variant. */
#define BEGIN(named, ...)                                                                          \
    ({                                                                                             \
        struct capture *capture = before_begin(named);                                             \
        capture ? after_begin(capture, MTP_DRIVER(__VA_ARGS__))                                    \
                : (CUresult)MTP_CUDA_ERROR_OUT_OF_MEMORY;                                          \
    })

CUresult cuStreamBeginCapture(CUstream stream)
{
    return BEGIN(stream, cuStreamBeginCapture, stream);
}

CUresult cuStreamBeginCapture_ptsz(CUstream stream)
{
    return BEGIN(mtp_per_thread_stream(stream), cuStreamBeginCapture_ptsz, stream);
}

CUresult cuStreamBeginCapture_v2(CUstream stream, unsigned mode)
{
    return BEGIN(stream, cuStreamBeginCapture_v2, stream, mode);
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, unsigned mode)
{
    return BEGIN(mtp_per_thread_stream(stream), cuStreamBeginCapture_v2_ptsz, stream, mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                     const CUgraphEdgeData *edges, size_t count, unsigned mode)
{
    return BEGIN(stream, cuStreamBeginCaptureToGraph, stream, graph, nodes, edges, count, mode);
}

CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                          const CUgraphEdgeData *edges, size_t count, unsigned mode)
{
    return BEGIN(mtp_per_thread_stream(stream), cuStreamBeginCaptureToGraph_ptsz, stream, graph,
                 nodes, edges, count, mode);
}

/* Some errors end the capture and others leave it open, so after an error we ask the stream. */
static CUresult after_end(CUstream stream, CUresult result)
{
    if (result == MTP_CUDA_SUCCESS || is_not_capturing(stream))
        forget_stream(stream);
    return result;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    return after_end(stream, MTP_DRIVER(cuStreamEndCapture, stream, graph));
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
    return after_end(mtp_per_thread_stream(stream),
                     MTP_DRIVER(cuStreamEndCapture_ptsz, stream, graph));
}

/* Destroying a stream ends its capture. But another thread may get the same handle at once and
 * begin a capture on it, so a capture is forgotten only if the stream was capturing beforehand. */
static CUresult destroy_stream(CUstream stream, enum mtp_call call)
{
    __typeof__(cuStreamDestroy) *destroy = mtp_driver_function(call);
    bool was_capturing = closings && !is_not_capturing(stream);
    CUresult result = destroy ? destroy(stream) : MTP_CUDA_ERROR_NOT_SUPPORTED;
    if (was_capturing && result == MTP_CUDA_SUCCESS)
        forget_stream(stream);
    return result;
}

CUresult cuStreamDestroy(CUstream stream)
{
    return destroy_stream(stream, MTP_CALL_cuStreamDestroy);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    return destroy_stream(stream, MTP_CALL_cuStreamDestroy_v2);
}
