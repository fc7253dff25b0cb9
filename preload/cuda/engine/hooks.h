// What the CUDA shim and its engine agree on: which driver calls are hooked, and how one is passed.
#pragma once
#include <stdint.h>

// The shim needs the real driver under this name, since it has taken libcuda.so.1 for itself.
#define DIBS_DRIVER "libdibs-cuda-driver.so"
#define DIBS_ENGINE "libdibs-cuda-engine.so"

enum { DIBS_OUT_OF_MEMORY = 2, DIBS_NOT_SUPPORTED = 801 };

// A hook enters the engine only while its gate is open, so what a program does not use costs nothing.
enum dibs_gate {
  GATE_ALWAYS = 1,
  GATE_DEFRAG = 2,    // --defrag is on
  GATE_POOLED = 4,    // the allocator has served a request
  GATE_THRESHOLD = 8, // the program wants freed memory released when it synchronises
  GATE_GRAPHS = 16,   // a graph allocates
};

enum dibs_op {
  OP_ALLOC, OP_ALLOC_PITCH, OP_ALLOC_MANAGED, OP_FREE,
  OP_ARRAY, OP_ARRAY_3D, OP_ARRAY_MIPMAPPED, OP_ARRAY_DESTROY,
  OP_CREATE, OP_RELEASE, OP_MAP, OP_UNMAP, OP_RETAIN,
  OP_INFO, OP_TOTAL, OP_RANGE, OP_ATTRIBUTE, OP_ATTRIBUTES,
  OP_ALLOC_ASYNC, OP_ALLOC_FROM_POOL, OP_FREE_ASYNC,
  OP_POOL_CREATE, OP_POOL_DESTROY, OP_POOL_OF_DEVICE, OP_POOL_OF_LOCATION, OP_POOL_CHOOSE,
  OP_POOL_SET, OP_POOL_GET, OP_POOL_TRIM, OP_POOL_ACCESS,
  OP_STREAM_DESTROY, OP_RECORD, OP_WAIT, OP_EVENT_DESTROY, OP_SYNCHRONIZE,
  OP_BEGIN_CAPTURE, OP_END_CAPTURE, OP_GRAPH_ALLOC_NODE, OP_GRAPH_LAUNCH,
  OP_CONTEXT_V2, OP_CONTEXT_V3, OP_CONTEXT_V4, OP_CONTEXT_DESTROY, OP_GREEN_DESTROY,
  OP_PRIMARY_RETAIN, OP_PRIMARY_RELEASE,
  OP_RETRY, // the driver has refused the call for want of memory
};

// HOOK(symbol, op, gate, index of the stream argument or -1). TWINS also hooks symbol_ptsz, in which
// stream 0 is the thread's own.
#define DIBS_HOOKS(HOOK, TWINS)                                      \
  HOOK(cuMemAlloc_v2, OP_ALLOC, GATE_ALWAYS, -1)                     \
  HOOK(cuMemAllocPitch_v2, OP_ALLOC_PITCH, GATE_ALWAYS, -1)          \
  HOOK(cuMemAllocManaged, OP_ALLOC_MANAGED, GATE_ALWAYS, -1)         \
  HOOK(cuMemFree_v2, OP_FREE, GATE_ALWAYS, -1)                       \
  HOOK(cuArrayCreate_v2, OP_ARRAY, GATE_ALWAYS, -1)                  \
  HOOK(cuArray3DCreate_v2, OP_ARRAY_3D, GATE_ALWAYS, -1)             \
  HOOK(cuMipmappedArrayCreate, OP_ARRAY_MIPMAPPED, GATE_ALWAYS, -1)  \
  HOOK(cuArrayDestroy, OP_ARRAY_DESTROY, GATE_ALWAYS, -1)            \
  HOOK(cuMipmappedArrayDestroy, OP_ARRAY_DESTROY, GATE_ALWAYS, -1)   \
  HOOK(cuMemCreate, OP_CREATE, GATE_ALWAYS, -1)                      \
  HOOK(cuMemRelease, OP_RELEASE, GATE_ALWAYS, -1)                    \
  HOOK(cuMemMap, OP_MAP, GATE_ALWAYS, -1)                            \
  HOOK(cuMemUnmap, OP_UNMAP, GATE_ALWAYS, -1)                        \
  HOOK(cuMemRetainAllocationHandle, OP_RETAIN, GATE_ALWAYS, -1)      \
  HOOK(cuMemGetInfo_v2, OP_INFO, GATE_ALWAYS, -1)                    \
  HOOK(cuDeviceTotalMem_v2, OP_TOTAL, GATE_ALWAYS, -1)               \
  HOOK(cuMemGetAddressRange_v2, OP_RANGE, GATE_POOLED, -1)           \
  HOOK(cuPointerGetAttribute, OP_ATTRIBUTE, GATE_POOLED, -1)         \
  HOOK(cuPointerGetAttributes, OP_ATTRIBUTES, GATE_POOLED, -1)       \
  TWINS(cuMemAllocAsync, OP_ALLOC_ASYNC, GATE_ALWAYS, 2)             \
  TWINS(cuMemAllocFromPoolAsync, OP_ALLOC_FROM_POOL, GATE_ALWAYS, 3) \
  TWINS(cuMemFreeAsync, OP_FREE_ASYNC, GATE_ALWAYS, 1)               \
  HOOK(cuMemPoolCreate, OP_POOL_CREATE, GATE_ALWAYS, -1)             \
  HOOK(cuMemPoolDestroy, OP_POOL_DESTROY, GATE_ALWAYS, -1)           \
  HOOK(cuDeviceGetDefaultMemPool, OP_POOL_OF_DEVICE, GATE_ALWAYS, -1) \
  HOOK(cuDeviceGetMemPool, OP_POOL_OF_DEVICE, GATE_ALWAYS, -1)       \
  HOOK(cuMemGetDefaultMemPool, OP_POOL_OF_LOCATION, GATE_ALWAYS, -1) \
  HOOK(cuMemGetMemPool, OP_POOL_OF_LOCATION, GATE_ALWAYS, -1)        \
  HOOK(cuDeviceSetMemPool, OP_POOL_CHOOSE, GATE_ALWAYS, -1)          \
  HOOK(cuMemSetMemPool, OP_POOL_CHOOSE, GATE_ALWAYS, -1)             \
  HOOK(cuMemPoolSetAttribute, OP_POOL_SET, GATE_DEFRAG, -1)          \
  HOOK(cuMemPoolGetAttribute, OP_POOL_GET, GATE_DEFRAG, -1)          \
  HOOK(cuMemPoolTrimTo, OP_POOL_TRIM, GATE_ALWAYS, -1)               \
  HOOK(cuMemPoolSetAccess, OP_POOL_ACCESS, GATE_DEFRAG, -1)          \
  HOOK(cuStreamDestroy, OP_STREAM_DESTROY, GATE_ALWAYS, 0)           \
  HOOK(cuStreamDestroy_v2, OP_STREAM_DESTROY, GATE_ALWAYS, 0)        \
  TWINS(cuEventRecord, OP_RECORD, GATE_POOLED, 1)                    \
  TWINS(cuEventRecordWithFlags, OP_RECORD, GATE_POOLED, 1)           \
  TWINS(cuStreamWaitEvent, OP_WAIT, GATE_POOLED, 0)                  \
  HOOK(cuEventDestroy_v2, OP_EVENT_DESTROY, GATE_POOLED, -1)         \
  TWINS(cuStreamSynchronize, OP_SYNCHRONIZE, GATE_THRESHOLD, -1)     \
  HOOK(cuEventSynchronize, OP_SYNCHRONIZE, GATE_THRESHOLD, -1)       \
  HOOK(cuCtxSynchronize, OP_SYNCHRONIZE, GATE_THRESHOLD, -1)         \
  HOOK(cuCtxSynchronize_v2, OP_SYNCHRONIZE, GATE_THRESHOLD, -1)      \
  TWINS(cuStreamBeginCapture, OP_BEGIN_CAPTURE, GATE_ALWAYS, 0)      \
  TWINS(cuStreamBeginCapture_v2, OP_BEGIN_CAPTURE, GATE_ALWAYS, 0)   \
  TWINS(cuStreamBeginCaptureToGraph, OP_BEGIN_CAPTURE, GATE_ALWAYS, 0) \
  TWINS(cuStreamEndCapture, OP_END_CAPTURE, GATE_ALWAYS, 0)          \
  HOOK(cuGraphAddMemAllocNode, OP_GRAPH_ALLOC_NODE, GATE_ALWAYS, -1) \
  TWINS(cuGraphLaunch, OP_GRAPH_LAUNCH, GATE_GRAPHS, -1)             \
  TWINS(cuGraphUpload, OP_GRAPH_LAUNCH, GATE_GRAPHS, -1)             \
  HOOK(cuCtxCreate, OP_CONTEXT_V2, GATE_ALWAYS, -1)                  \
  HOOK(cuCtxCreate_v2, OP_CONTEXT_V2, GATE_ALWAYS, -1)               \
  HOOK(cuCtxCreate_v3, OP_CONTEXT_V3, GATE_ALWAYS, -1)               \
  HOOK(cuCtxCreate_v4, OP_CONTEXT_V4, GATE_ALWAYS, -1)               \
  HOOK(cuCtxDestroy, OP_CONTEXT_DESTROY, GATE_ALWAYS, -1)            \
  HOOK(cuCtxDestroy_v2, OP_CONTEXT_DESTROY, GATE_ALWAYS, -1)         \
  HOOK(cuGreenCtxDestroy, OP_GREEN_DESTROY, GATE_POOLED, -1)         \
  HOOK(cuDevicePrimaryCtxRetain, OP_PRIMARY_RETAIN, GATE_ALWAYS, -1) \
  HOOK(cuDevicePrimaryCtxRelease, OP_PRIMARY_RELEASE, GATE_ALWAYS, -1) \
  HOOK(cuDevicePrimaryCtxRelease_v2, OP_PRIMARY_RELEASE, GATE_ALWAYS, -1) \
  HOOK(cuDevicePrimaryCtxReset, OP_PRIMARY_RELEASE, GATE_ALWAYS, -1) \
  HOOK(cuDevicePrimaryCtxReset_v2, OP_PRIMARY_RELEASE, GATE_ALWAYS, -1)

// Calls in which the driver takes memory for itself. They enter the engine only when that fails, as
// does a hook above whose gate is shut.
#define DIBS_RETRIED(HOOK, TWINS)                                                              \
  HOOK(cuModuleLoad) HOOK(cuModuleLoadData) HOOK(cuModuleLoadDataEx) HOOK(cuModuleLoadFatBinary) \
  HOOK(cuModuleGetFunction) HOOK(cuModuleGetGlobal_v2) HOOK(cuLibraryLoadData)                 \
  HOOK(cuLibraryLoadFromFile) HOOK(cuLibraryGetKernel) HOOK(cuLibraryGetModule)                \
  HOOK(cuLibraryGetGlobal) HOOK(cuKernelGetFunction) HOOK(cuKernelGetAttribute)                \
  HOOK(cuKernelSetAttribute) HOOK(cuFuncLoad) HOOK(cuFuncGetAttribute) HOOK(cuFuncSetAttribute) \
  HOOK(cuCtxSetLimit) HOOK(cuStreamCreate) HOOK(cuStreamCreateWithPriority)                    \
  HOOK(cuMemSetAccess) HOOK(cuMemHostAlloc) HOOK(cuMemHostRegister_v2)                         \
  HOOK(cuGraphInstantiate_v2) HOOK(cuGraphInstantiateWithFlags)                                \
  TWINS(cuGraphInstantiateWithParams) TWINS(cuLaunchKernel) TWINS(cuLaunchKernelEx)            \
  TWINS(cuLaunchCooperativeKernel)

// On amd64 and arm64 an integer or a pointer takes one register or one stack slot, so a call can be
// passed on without knowing its types, and with more arguments than it has. None has over 11.
typedef uintptr_t dibs_word;
typedef int (*dibs_function)(dibs_word, dibs_word, dibs_word, dibs_word, dibs_word, dibs_word, dibs_word,
                             dibs_word, dibs_word, dibs_word, dibs_word);

struct dibs_call {
  dibs_word args[11];
  dibs_function real;
  int op, stream_arg, per_thread;
  // Filled in by the engine for a call with a stream.
  int stream_state;
  dibs_word stream, context;
  uint64_t stream_id;
  struct dibs_ticket *ticket;
};

struct dibs_link {
  void *driver;   // for dlsym
  unsigned gates; // written by the engine
};
