// frag.cu, which also fails if an allocation returns only after the earlier kernel has ended.
// With OWN_POOL in the environment it allocates from a pool of its own, as RAPIDS does.
#include <cuda_runtime.h>
#include <cstdio>
#include <cstdlib>

static cudaError_t watchedMalloc(void **p, size_t size, cudaStream_t s) {
  static cudaStream_t first = s;
  static cudaMemPool_t pool;
  if (!pool && getenv("OWN_POOL")) {
    cudaMemPoolProps props = {};
    props.allocType = cudaMemAllocationTypePinned;
    props.location.type = cudaMemLocationTypeDevice;
    if (cudaError_t e = cudaMemPoolCreate(&pool, &props))
      return e;
  }
  cudaError_t e = pool ? cudaMallocFromPoolAsync(p, size, pool, s) : cudaMallocAsync(p, size, s);
  if (!e && s != first && cudaStreamQuery(first) != cudaErrorNotReady) {
    puts("FAIL an allocation waited for the kernel");
    exit(1);
  }
  return e;
}

#define cudaMallocAsync watchedMalloc
#include "frag.cu"
