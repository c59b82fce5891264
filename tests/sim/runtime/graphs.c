/* The runtime's captures and graphs. A graph's nodes can be counted, but not seen. */
#include "sim/runtime/runtime.h"

/* The vendor names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    return RUNTIME(THROUGH_DRIVER(cuStreamBeginCapture, stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    *graph = NULL;
    return RUNTIME(THROUGH_DRIVER(cuStreamEndCapture, stream, graph));
}

/* Allocators ask often, so it takes no lock while nothing is captured. */
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *dependency_count)
{
    struct model_capture_info info = {0};
    cudaError_t error = RUNTIME(model_any_capture() ? model_capture_info(stream, &info) : SIM_OK);
    *status = (enum cudaStreamCaptureStatus)cuda_capture_status(info);
    if (id)
        *id = info.id;
    if (graph)
        *graph = (cudaGraph_t)info.graph;
    if (dependencies)
        *dependencies = NULL;
    if (edges)
        *edges = NULL;
    if (dependency_count)
        *dependency_count = 0;
    return error;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
    return cudaStreamGetCaptureInfo(stream, status, NULL, NULL, NULL, NULL, NULL);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count)
{
    REQUIRE(!nodes, "a graph's nodes are not simulated");
    return RUNTIME(model_graph_count_nodes((struct sim_graph *)graph, count));
}

/* The flags concern memory nodes, priorities and launches from a device, of which there are none.
 */
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags)
{
    (void)flags;
    *executable = (cudaGraphExec_t)graph;
    return RUNTIME(model_graph_retain((struct sim_graph *)graph));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags)
{
    return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
    return RUNTIME(model_graph_launch((struct sim_graph *)executable, stream));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return RUNTIME_WITHOUT_CONTEXT(model_graph_release((struct sim_graph *)graph));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
    return cudaGraphDestroy((cudaGraph_t)executable);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
