// A stand-in for NVML that lists the calling process, with the stand-in driver's figure for it.
#include <stdlib.h>
#include <unistd.h>

#include "cuda.h"

struct process { unsigned pid; uint64_t used; unsigned instances[2]; };

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, ptr *device) { return *device = uuid[5] - '0' + 1, 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(ptr device, unsigned *count, struct process *list) {
  *list = (struct process){getpid() + !!getenv("STANDIN_HOST_PIDS"), standin_used(device - 1)};
  return *count = 1, 0;
}
