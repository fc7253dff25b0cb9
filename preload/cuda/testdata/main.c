#include "scenario.h"

static struct { const char *name; void (*run)(void); } scenarios[64];
static int count;
char *self;

void add(const char *name, void (*run)(void)) { scenarios[count].name = name, scenarios[count++].run = run; }

stream start(void) {
  context c;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&c, 0));
  OK(cuCtxSetCurrent(c));
  return new_stream();
}

stream new_stream(void) {
  stream s;
  OK(cuStreamCreate(&s, 0));
  return s;
}

ptr take(size_t mib, stream s) {
  ptr p;
  OK(cuMemAllocAsync(&p, mib * MiB, s));
  return p;
}

size_t free_mib(void) {
  size_t free, total;
  OK(cuMemGetInfo_v2(&free, &total));
  return free / MiB;
}

size_t beyond_context(void) { return standin_used(0) / MiB - CONTEXT_MiB; }

void in_threads(int n, void *(*run)(void *)) {
  pthread_t threads[n];
  for (long i = 0; i < n; i++)
    OK(pthread_create(&threads[i], NULL, run, (void *)i));
  for (int i = 0; i < n; i++)
    pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
  self = argv[0];
  for (int i = 0; i < count; i++)
    if (argc == 2 && !strcmp(argv[1], scenarios[i].name))
      return scenarios[i].run(), 0;
  fprintf(stderr, "no such scenario\n");
  return 2;
}
