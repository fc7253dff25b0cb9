// Runs a kernel on plain and on managed memory, which takes the driver, its compiler (the kernel is
// built as PTX alone) and /dev/nvidia-uvm. Prints the number of GPUs and the result.
#include <cstdio>

#define CHECK(call) if (cudaError_t error = (call)) return printf("%s: %s\n", #call, cudaGetErrorName(error)), 1

__global__ void add(int *sum, const int *term) { atomicAdd(sum, *term); }

int main() {
	int count, two = 2, *sum, *term;
	CHECK(cudaGetDeviceCount(&count));
	CHECK(cudaMallocManaged(&sum, sizeof *sum));
	CHECK(cudaMalloc(&term, sizeof *term));
	CHECK(cudaMemcpy(term, &two, sizeof two, cudaMemcpyHostToDevice));
	*sum = 0;
	add<<<1, 21>>>(sum, term);
	CHECK(cudaGetLastError());
	CHECK(cudaDeviceSynchronize());
	printf("%d GPU, sum %d\n", count, *sum);
}
