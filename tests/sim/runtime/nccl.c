/* NCCL for a world of one rank, where every collective is a copy. The signatures stop at the last
 * argument that matters. */
#include "sim/runtime/runtime.h"

#include <stdlib.h>

enum {
    SUCCESS = 0,
    CUDA_ERROR = 1
};

struct unique_id {
    char bytes[128];
};

struct communicator {
    /* A call that is missing here takes this to the real library, which finds it blank. */
    char blank[4096];
};

int ncclGetUniqueId(struct unique_id *id)
{
    *id = (struct unique_id){"simulated"};
    return SUCCESS;
}

int ncclCommInitRank(struct communicator **communicator, int ranks)
{
    REQUIRE(ranks == 1, "NCCL with %d ranks is not simulated", ranks);
    *communicator = model_new(sizeof **communicator);
    return SUCCESS;
}

__attribute__((alias("ncclCommInitRank"))) __typeof__(ncclCommInitRank) ncclCommInitRankConfig;

int ncclCommDestroy(struct communicator *communicator)
{
    free(communicator);
    return SUCCESS;
}

__attribute__((alias("ncclCommDestroy"))) __typeof__(ncclCommDestroy) ncclCommAbort;

int ncclCommCount(const struct communicator *communicator, int *ranks)
{
    (void)communicator;
    *ranks = 1;
    return SUCCESS;
}

int ncclCommUserRank(const struct communicator *communicator, int *rank)
{
    (void)communicator;
    *rank = 0;
    return SUCCESS;
}

int ncclCommGetAsyncError(const struct communicator *communicator, int *error)
{
    (void)communicator;
    *error = SUCCESS;
    return SUCCESS;
}

/* In place too, so that the buffer counts as written until the stream gets there. */
int ncclAllGather(const void *from, void *to, size_t count, unsigned type,
                  const struct communicator *communicator, cudaStream_t stream)
{
    static const unsigned char sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    (void)communicator;
    REQUIRE(type < sizeof sizes, "NCCL's type %u is not simulated", type);
    return cudaMemcpyAsync(to, from, count * sizes[type], cudaMemcpyDefault, stream) ? CUDA_ERROR
                                                                                     : SUCCESS;
}

int ncclAllReduce(const void *from, void *to, size_t count, unsigned type, int operation_or_root,
                  const struct communicator *communicator, cudaStream_t stream)
{
    (void)operation_or_root;
    return ncclAllGather(from, to, count, type, communicator, stream);
}

int ncclBcast(void *buffer, size_t count, unsigned type, int root,
              const struct communicator *communicator, cudaStream_t stream)
{
    return ncclAllReduce(buffer, buffer, count, type, root, communicator, stream);
}

__attribute__((alias("ncclAllGather"))) __typeof__(ncclAllGather) ncclAlltoAll;
__attribute__((alias("ncclAllReduce"))) __typeof__(ncclAllReduce) ncclReduceScatter, ncclBroadcast;
