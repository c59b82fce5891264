/* Every call that has no behaviour. No header is included that declares one, so that a function
 * without arguments can stand in for any. */
#include "sim/model.h"

/* clang-format off */

/* ---- These return success and do nothing. None allocates memory or orders work. ---- */

#define SUCCEEDS(name) int name(void) { return 0; }

/* Registration of device code */
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaInitModule)
SUCCEEDS(cuModuleUnload)

/* Tuning and profiling */
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaKernelSetAttributeForDevice)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cudaGraphUpload)
SUCCEEDS(cudaProfilerStart)
SUCCEEDS(cudaProfilerStop)
SUCCEEDS(cuLogsRegisterCallback)
SUCCEEDS(cuLogsUnregisterCallback)

/* cuBLAS's settings and descriptors */
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasLtMatmulDescCreate)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceCreate)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutCreate)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)

/* NCCL's groups and registered buffers */
SUCCEEDS(ncclGroupStart)
SUCCEEDS(ncclGroupEnd)
SUCCEEDS(ncclCommFinalize)
SUCCEEDS(ncclCommRegister)
SUCCEEDS(ncclCommDeregister)

/* ---- These end the process, since their callers may ignore an error. ---- */

#define NOT_SIMULATED(name) int name(void) { model_misuse(#name " is not simulated"); }

/* Other kinds of memory */
NOT_SIMULATED(cudaMallocAsync)
NOT_SIMULATED(cudaMallocFromPoolAsync)
NOT_SIMULATED(cudaFreeAsync)
NOT_SIMULATED(cudaMallocManaged)
NOT_SIMULATED(cudaDeviceGetDefaultMemPool)
NOT_SIMULATED(cudaMemPoolCreate)
NOT_SIMULATED(cudaMemPoolGetAttribute)
NOT_SIMULATED(cudaMemPoolSetAccess)
NOT_SIMULATED(cudaMemPoolSetAttribute)
NOT_SIMULATED(cudaMemPoolTrimTo)
NOT_SIMULATED(cudaDeviceGetGraphMemAttribute)
NOT_SIMULATED(cudaDeviceSetGraphMemAttribute)
NOT_SIMULATED(cudaGetSymbolAddress)
NOT_SIMULATED(cudaMemcpyToSymbol)
NOT_SIMULATED(cuMemsetD32Async)
NOT_SIMULATED(cuStreamWriteValue32)
NOT_SIMULATED(cuMulticastCreate)
NOT_SIMULATED(ncclMemAlloc)
NOT_SIMULATED(ncclMemFree)

/* Callbacks */
NOT_SIMULATED(cudaLaunchHostFunc)
NOT_SIMULATED(cudaStreamAddCallback)
NOT_SIMULATED(cudaUserObjectCreate)

/* Graphs that are edited or inspected */
NOT_SIMULATED(cudaGraphAddNode)
NOT_SIMULATED(cudaGraphConditionalHandleCreate)
NOT_SIMULATED(cudaGraphDebugDotPrint)
NOT_SIMULATED(cudaGraphNodeGetDependencies)
NOT_SIMULATED(cudaStreamBeginCaptureToGraph)
NOT_SIMULATED(cudaStreamUpdateCaptureDependencies)

/* Contexts and communicators */
NOT_SIMULATED(cudaDeviceReset)
NOT_SIMULATED(cuGreenCtxCreate)
NOT_SIMULATED(ncclCommInitAll)
NOT_SIMULATED(ncclCommSplit)
NOT_SIMULATED(ncclSend)
NOT_SIMULATED(ncclRecv)
NOT_SIMULATED(ncclReduce)

/* clang-format on */
