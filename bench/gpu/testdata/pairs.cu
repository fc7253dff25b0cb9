// The host's time for cudaMallocAsync and cudaFreeAsync. Prints "name nanoseconds" for each case, the
// median of five rounds.
#include <cuda_runtime.h>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#define OK(x) \
  if (cudaError_t e = (x)) printf("FAIL %s: %s\n", #x, cudaGetErrorString(e)), exit(1)

static double now() {
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Each round does count pairs, and the first only warms up.
template <class Round> static void measure(const char *name, int count, Round round) {
  std::vector<double> times;
  for (int i = 0; i < 6; i++) {
    double start = now();
    round(count);
    if (i)
      times.push_back((now() - start) / count);
  }
  std::sort(times.begin(), times.end());
  printf("%s %.0f\n", name, times[2]);
}

static void pairs(int count, size_t size, cudaStream_t s, bool sync) {
  for (void *p; count--;) {
    OK(cudaMallocAsync(&p, size, s));
    OK(cudaFreeAsync(p, s));
    if (sync)
      OK(cudaStreamSynchronize(s));
  }
}

static void mixed(const char *name, size_t live, cudaStream_t s) {
  std::mt19937 random(1);
  std::vector<void *> blocks(live);
  for (auto &p : blocks)
    OK(cudaMallocAsync(&p, 1 + random() % (512 << 10), s));
  measure(name, 100000, [&](int count) {
    while (count--) {
      void *&p = blocks[random() % live];
      OK(cudaFreeAsync(p, s));
      OK(cudaMallocAsync(&p, 1 + random() % (512 << 10), s));
    }
  });
  for (auto p : blocks)
    OK(cudaFreeAsync(p, s));
}

int main() {
  cudaStream_t s, streams[8];
  cudaMemPool_t pool;
  void *p;
  OK(cudaStreamCreate(&s));
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));

  // A first small block pays for what is set up once, and stays so that it is not paid again.
  OK(cudaMallocAsync(&p, 1, s));
  double start = now();
  OK(cudaMallocAsync(&p, 8ull << 30, s));
  printf("first %.0f\n", now() - start);
  OK(cudaFreeAsync(p, s));
  OK(cudaStreamSynchronize(s));
  OK(cudaMemPoolTrimTo(pool, 0));

  measure("sync", 200, [&](int count) { pairs(count, 64 << 20, s, true); });
  unsigned long long threshold = ~0ull, reserved;
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  measure("kept", 2000, [&](int count) { pairs(count, 64 << 20, s, true); });
  measure("warm", 200000, [&](int count) { pairs(count, 1 << 20, s, false); });
  measure("varied", 200000, [&](int count) {
    while (count--)
      pairs(1, (1 << 20) + 4096 * (count % 64), s, false);
  });
  mixed("mixed", 100, s);
  mixed("many", 100000, s);
  for (auto &each : streams)
    OK(cudaStreamCreate(&each));
  measure("threads", 80000, [&](int count) {
    std::vector<std::thread> threads;
    for (auto each : streams)
      threads.emplace_back(pairs, count / 8, 1 << 20, each, false);
    for (auto &t : threads)
      t.join();
  });

  threshold = 1 << 30;
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  OK(cudaDeviceSynchronize());
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved));
  printf("reserved %llu\n", reserved);
}
