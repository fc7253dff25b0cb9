// Threads allocate, write, hand over, check and free blocks on many streams, with slow kernels so that
// most frees are pending when their pages are next wanted. usage: vram_stress SECONDS
// It is meant to run under a small budget, and keeps that nearly full. Exit 0: every word was right.
#include <cuda_runtime.h>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <random>
#include <thread>
#include <unistd.h>
#include <vector>

#define OK(x) \
  if (cudaError_t e = (x)) printf("FAIL line %d: %s\n", __LINE__, cudaGetErrorString(e)), fflush(stdout), _exit(1)

__global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;)
    ;
}
// Each word depends on its place, so pages in the wrong order or mapped twice show.
__global__ void write(unsigned *p, size_t n, unsigned tag) {
  for (size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x; i < n; i += (size_t)gridDim.x * blockDim.x)
    p[i] = tag * 2654435761u + i;
}
__global__ void check(const unsigned *p, size_t n, unsigned tag, unsigned long long *wrong) {
  for (size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x; i < n; i += (size_t)gridDim.x * blockDim.x)
    if (p[i] != (unsigned)(tag * 2654435761u + i))
      atomicAdd(wrong, 1ull);
}

struct Block {
  unsigned *p;
  size_t words;
  unsigned tag;
  cudaEvent_t written;
};

static std::mutex lock;
static std::vector<Block> blocks; // any thread may take one
static std::atomic<size_t> live, bytes, refusals, graphs;
static std::atomic<unsigned> tags;
static std::atomic<bool> stop;
static size_t room;
static unsigned long long *wrong;
static cudaMemPool_t own;

static cudaStream_t newStream() {
  cudaStream_t s;
  OK(cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking));
  return s;
}

static bool freeOne(std::mt19937_64 &random, cudaStream_t s) {
  Block b;
  {
    std::lock_guard<std::mutex> held(lock);
    if (blocks.empty())
      return false;
    std::swap(blocks[random() % blocks.size()], blocks.back());
    b = blocks.back();
    blocks.pop_back();
  }
  OK(cudaStreamWaitEvent(s, b.written));
  OK(cudaEventDestroy(b.written));
  if (random() % 4 == 0)
    spin<<<1, 1, 0, s>>>(random() % 4000000);
  check<<<64, 256, 0, s>>>(b.p, b.words, b.tag, wrong);
  OK(cudaFreeAsync(b.p, s));
  live -= 4 * b.words;
  return true;
}

static void work(int index) {
  std::mt19937_64 random(index);
  cudaStream_t streams[] = {newStream(), newStream(), index % 2 ? cudaStreamPerThread : cudaStreamLegacy};
  for (int step = 1; !stop; step++) {
    cudaStream_t s = streams[random() % 3];
    Block b = {nullptr, (size_t)std::pow(room / 32.0, std::cbrt(random() % 10000 / 1e4)), ++tags};
    for (live += 4 * b.words; live > 0.9 * room && freeOne(random, streams[random() % 3]);)
      ;
    cudaError_t result = random() % 2 ? cudaMallocAsync(&b.p, 4 * b.words, s) : cudaMallocFromPoolAsync(&b.p, 4 * b.words, own, s);
    if (result == cudaErrorMemoryAllocation) {
      live -= 4 * b.words, refusals++;
      continue;
    }
    OK(result);
    write<<<64, 256, 0, s>>>(b.p, b.words, b.tag);
    OK(cudaEventCreateWithFlags(&b.written, cudaEventDisableTiming));
    OK(cudaEventRecord(b.written, s));
    bytes += 4 * b.words;
    {
      std::lock_guard<std::mutex> held(lock);
      blocks.push_back(b);
    }
    if (step % 29 == 0)
      OK(cudaStreamSynchronize(s));
    if (step % 37 == 0) {
      OK(cudaStreamDestroy(streams[0]));
      streams[0] = newStream();
    }
    if (step % 53 == 0)
      OK(cudaMemPoolTrimTo(own, 0));
  }
  while (freeOne(random, streams[1]))
    ;
}

// The allocator's own calls in other threads must not break a capture. Global mode would forbid the
// workers' own calls too, so vram_semantics.cu tries that.
static void capture() {
  cudaStream_t s = newStream();
  for (; !stop; graphs++, usleep(20000)) {
    unsigned *p;
    cudaGraph_t graph;
    OK(cudaMallocAsync(&p, 4096, s));
    OK(cudaFreeAsync(p, s));
    OK(cudaStreamBeginCapture(s, cudaStreamCaptureModeThreadLocal));
    spin<<<1, 1, 0, s>>>(1);
    usleep(20000);
    OK(cudaStreamEndCapture(s, &graph));
    OK(cudaGraphDestroy(graph));
  }
}

int main(int, char **argv) {
  size_t total;
  cudaMemPoolProps props = {};
  props.allocType = cudaMemAllocationTypePinned;
  props.location.type = cudaMemLocationTypeDevice;
  OK(cudaMalloc(&wrong, 8));
  OK(cudaMemset(wrong, 0, 8));
  OK(cudaMemPoolCreate(&own, &props));
  spin<<<1, 1>>>(1), write<<<1, 1>>>(nullptr, 0, 0), check<<<1, 1>>>(nullptr, 0, 0, wrong);
  OK(cudaDeviceSynchronize());
  OK(cudaMemGetInfo(&room, &total));

  std::vector<std::thread> threads;
  for (int i = 0; i < 8; i++)
    threads.emplace_back(work, i);
  threads.emplace_back(capture);
  sleep(atoi(argv[1]));
  stop = true;
  for (auto &t : threads)
    t.join();

  unsigned long long count;
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(&count, wrong, 8, cudaMemcpyDeviceToHost));
  printf("%u blocks, %.0f GiB through %.1f GiB, %zu captures, %zu refusals, %llu wrong words\n", (unsigned)tags,
         bytes / 1073741824.0, room / 1073741824.0, (size_t)graphs, (size_t)refusals, count);
  return count || refusals > tags / 100;
}
