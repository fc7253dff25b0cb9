// A driver-API program that needs no CUDA headers. It uses the first GPU.
//   probe answer CUBIN    runs the cubin's kernel "answer" on the number 14, and prints the result
//   probe hold COMMAND    takes 1 GiB, prints NVML's total and used MiB, then runs a shell command
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CALL(library, name, ...) check(#name, ((int (*)())find(library, #name))(__VA_ARGS__))
#define CUDA(name, ...) CALL("libcuda.so.1", name, __VA_ARGS__)
#define NVML(name, ...) CALL("libnvidia-ml.so.1", name, __VA_ARGS__)

static void *find(const char *library, const char *name) {
	void *handle = dlopen(library, RTLD_NOW), *function = handle ? dlsym(handle, name) : NULL;
	if (!function) fprintf(stderr, "%s\n", dlerror()), exit(1);
	return function;
}

static void check(const char *call, int error) {
	if (error) fprintf(stderr, "%s: error %d\n", call, error), exit(1);
}

int main(int argc, char **argv) {
	void *context, *module, *kernel, *card;
	uint64_t block, memory[3];
	int device, number = 14;
	if (argc != 3) return 2;
	CUDA(cuInit, 0);
	CUDA(cuDeviceGet, &device, 0);
	CUDA(cuDevicePrimaryCtxRetain, &context, device);
	CUDA(cuCtxSetCurrent, context);
	CUDA(cuMemAlloc_v2, &block, (size_t)1 << 30);
	if (!strcmp(argv[1], "hold")) {
		NVML(nvmlInit_v2);
		NVML(nvmlDeviceGetHandleByIndex_v2, 0, &card);
		NVML(nvmlDeviceGetMemoryInfo, card, memory);
		printf("%lu, %lu\n", memory[0] >> 20, memory[2] >> 20);
		fflush(stdout);
		return system(argv[2]) != 0;
	}
	void *arguments[] = {&block};
	CUDA(cuModuleLoad, &module, argv[2]);
	CUDA(cuModuleGetFunction, &kernel, module, "answer");
	CUDA(cuMemcpyHtoD_v2, block, &number, sizeof number);
	CUDA(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL);
	CUDA(cuMemcpyDtoH_v2, &number, block, sizeof number);
	printf("%d\n", number);
	return 0;
}
