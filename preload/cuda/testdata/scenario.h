// Each scenario is a small driver-API program that exits 0 if the driver behaved as it expects.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda.h"

#define IS(got, want)                                                                             \
  do {                                                                                            \
    long long got_ = (long long)(got), want_ = (long long)(want);                                 \
    if (got_ != want_) {                                                                          \
      fprintf(stderr, "%s:%d: %s is %lld, want %lld\n", __FILE__, __LINE__, #got, got_, want_);   \
      exit(1);                                                                                    \
    }                                                                                             \
  } while (0)
#define OK(call) IS(call, 0)
// The deadline only ends a hung test.
#define EVENTUALLY(condition) \
  for (int tries = 0; !(condition); usleep(2000)) IS(++tries < 30000, 1)

// SCENARIO(name) runs when it is the program's argument.
#define SCENARIO(name)                                                          \
  static void name(void);                                                       \
  __attribute__((constructor)) static void add_##name(void) { add(#name, name); } \
  static void name(void)
void add(const char *name, void (*run)(void));

// start makes device 0's primary context current, and returns a new stream.
stream start(void);
stream new_stream(void);
ptr take(size_t mib, stream);
size_t free_mib(void);
// beyond_context is the driver's figure for device 0 in MiB, less one context.
size_t beyond_context(void);
void in_threads(int count, void *(*run)(void *));
extern char *self;
