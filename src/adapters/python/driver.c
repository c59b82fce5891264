/* Queries to the CUDA driver. The package is built without knowing which CUDA version the
 * frameworks will bring, so the calls are declared here, in the forms that every driver since 11.3
 * has. */
#include "adapters/python/shared.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    SUCCESS = 0,
    CAPTURE_STATUS_NONE = 0,
    LEGACY_STREAM = 1,
    USER_OBJECT_NO_DESTRUCTOR_SYNC = 1,
    GRAPH_USER_OBJECT_MOVE = 1
};

static struct {
    int (*cuCtxGetDevice)(int *device);
    int (*cuStreamIsCapturing)(void *stream, int *status);
    int (*cuStreamGetCaptureInfo_v2)(void *stream, int *status, uint64_t *id, void **graph,
                                     void *dependencies, size_t *count);
    int (*cuUserObjectCreate)(void **created, void *object, void (*destroy)(void *),
                              unsigned references, unsigned flags);
    int (*cuGraphRetainUserObject)(void *graph, void *object, unsigned count, unsigned flags);
} api;

static atomic_bool is_loaded;

#define LOAD(library, name) (*(void **)&api.name = dlsym(library, #name))

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    atomic_store(&is_loaded,
                 library && LOAD(library, cuCtxGetDevice) && LOAD(library, cuStreamIsCapturing) &&
                     LOAD(library, cuStreamGetCaptureInfo_v2) &&
                     LOAD(library, cuUserObjectCreate) && LOAD(library, cuGraphRetainUserObject));
}

static bool has_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!atomic_load(&is_loaded))
        pthread_once(&once, load);
    return atomic_load(&is_loaded);
}

int mtp_python_current_device(void)
{
    int device;
    return has_driver() && api.cuCtxGetDevice(&device) == SUCCESS ? device : -1;
}

/* cuStreamIsCapturing() is the cheaper call, and nearly always settles the question. */
uint64_t mtp_python_capture_id(void *stream)
{
    int status = CAPTURE_STATUS_NONE;
    if ((uintptr_t)stream <= LEGACY_STREAM || !has_driver() ||
        api.cuStreamIsCapturing(stream, &status) != SUCCESS || status == CAPTURE_STATUS_NONE)
        return 0;
    uint64_t id = 0;
    api.cuStreamGetCaptureInfo_v2(stream, &status, &id, NULL, NULL, NULL);
    return id;
}

struct mtp_graph_watch {
    atomic_bool has_ended;
};

/* The driver calls this on its own thread, where CUDA calls are not allowed. */
static void note_end(void *watch)
{
    atomic_store(&((mtp_graph_watch *)watch)->has_ended, true);
}

mtp_graph_watch *mtp_python_watch_graph(void *stream)
{
    int status;
    void *graph = NULL;
    void *object;
    mtp_graph_watch *watch = calloc(1, sizeof *watch);
    if (watch && has_driver() &&
        api.cuStreamGetCaptureInfo_v2(stream, &status, NULL, &graph, NULL, NULL) == SUCCESS &&
        graph &&
        api.cuUserObjectCreate(&object, watch, note_end, 1, USER_OBJECT_NO_DESTRUCTOR_SYNC) ==
            SUCCESS &&
        api.cuGraphRetainUserObject(graph, object, 1, GRAPH_USER_OBJECT_MOVE) == SUCCESS)
        return watch;
    /* A user object that no graph has taken over keeps its reference, so note_end() never runs. */
    free(watch);
    return NULL;
}

bool mtp_python_graph_has_ended(mtp_graph_watch *watch)
{
    if (watch && !atomic_load(&watch->has_ended))
        return false;
    free(watch);
    return true;
}
