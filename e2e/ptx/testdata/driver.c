// A stand-in for the driver's linker, compiled against NVIDIA's own cuda.h so that the option numbers
// and signatures are the real ones. Its "cubin" is a line on what it was asked.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int contexts;
static __thread CUcontext current;

struct CUlinkState_st {
	char *errors, cubin[256];
	size_t target, registers, line_info, inputs;
};

CUresult cuInit(unsigned flags) { return getenv("NO_GPU") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
	__sync_fetch_and_add(&contexts, 1);
	*context = (CUcontext)&contexts;
	return CUDA_SUCCESS;
}

CUresult cuLinkCreate(unsigned count, CUjit_option *options, void **values, CUlinkState *out) {
	if (current != (CUcontext)&contexts) return CUDA_ERROR_INVALID_CONTEXT;
	CUlinkState link = *out = calloc(1, sizeof **out);
	for (unsigned i = 0; i < count; i++) {
		if (options[i] == CU_JIT_ERROR_LOG_BUFFER) link->errors = values[i];
		if (options[i] == CU_JIT_TARGET) link->target = (size_t)values[i];
		if (options[i] == CU_JIT_MAX_REGISTERS) link->registers = (size_t)values[i];
		if (options[i] == CU_JIT_GENERATE_LINE_INFO) link->line_info = (size_t)values[i];
	}
	return link->target == CU_TARGET_COMPUTE_90A ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLinkAddData(CUlinkState link, CUjitInputType type, void *data, size_t size, const char *name, unsigned count,
                       CUjit_option *options, void **values) {
	if (type != CU_JIT_INPUT_PTX || size != strlen(data) + 1 || count) return CUDA_ERROR_INVALID_VALUE;
	link->inputs++;
	if (!strstr(data, "nonsense")) return CUDA_SUCCESS;
	strcpy(link->errors, "ptxas application ptx input, line 4; fatal   : Parsing error near 'nonsense'");
	return CUDA_ERROR_INVALID_PTX;
}

CUresult cuLinkComplete(CUlinkState link, void **cubin, size_t *size) {
	*size = sprintf(*cubin = link->cubin, "%d context, %zu input, %zu registers, line info %zu", contexts, link->inputs, link->registers, link->line_info);
	return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState link) {
	free(memset(link, 0, sizeof *link));
	return CUDA_SUCCESS;
}
