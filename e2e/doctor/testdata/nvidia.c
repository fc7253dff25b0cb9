// A stand-in for libcuda and for NVML, with one GPU at 0000:18:00.0. STANDIN says how it misbehaves:
//   hang      NVML never returns from its start
//   crash     NVML aborts there
//   mismatch  NVML refuses the kernel module's version
//   full      CUDA has no room for a context
// Otherwise NVML lists nothing, and leaves the description to /proc/driver/nvidia.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int acting(const char *part) { return !strcmp(getenv("STANDIN") ?: "", part); }

int nvmlInit_v2(void) {
	while (acting("hang")) pause();
	if (acting("crash")) abort();
	return acting("mismatch") ? 18 : 12; // a version mismatch; a library not found
}
int nvmlInit(void) { return nvmlInit_v2(); }
const char *nvmlErrorString(int code) { return "Driver/library version mismatch"; }

static int started, context;
static __thread void *current;
enum { DEVICE = 7, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_CONTEXT = 201 };

int cuInit(unsigned flags) {
	if (atoi(getenv("CUDA_VISIBLE_DEVICES") ?: "0") != 0) return NO_DEVICE;
	return started = 1, flags ? INVALID_VALUE : 0;
}
int cuDeviceGetCount(int *count) { return *count = 1, started ? 0 : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int ordinal) { return *device = DEVICE, ordinal ? INVALID_VALUE : 0; }
int cuDeviceGetPCIBusId(char *text, int size, int device) {
	snprintf(text, size, "0000:18:00.0");
	return device == DEVICE ? 0 : INVALID_VALUE;
}
int cuDevicePrimaryCtxRetain(void **made, int device) {
	*made = &context;
	return device != DEVICE ? INVALID_VALUE : acting("full") ? OUT_OF_MEMORY : 0;
}
int cuCtxSetCurrent(void *chosen) { return current = chosen, 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) {
	*total = 80ULL << 30, *free = *total - (526 << 20);
	return current == &context ? 0 : INVALID_CONTEXT;
}
int cuMemHostAlloc(void **block, size_t size, unsigned flags) {
	*block = malloc(size);
	return current == &context && !flags ? 0 : INVALID_CONTEXT;
}
int cuGetErrorName(int code, const char **name) {
	*name = code == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_NO_DEVICE";
	return 0;
}
