# What holds a job to its memory budget beside the CUDA engine: the HIP shim, its engine, and
# the NVML shim.

all: lib/gpudibs/libdibs-hip.so lib/gpudibs/libdibs-hip-engine.so lib/gpudibs/libdibs-nvml.so

BUDGET_CFLAGS = -std=gnu11 -O2 -Wall -Wextra -fPIC -fvisibility=hidden -shared -s -Wl,-z,now

# No C library: the shim enters every process of a job, in images of any age.
lib/gpudibs/libdibs-hip.so: $(wildcard preload/hip/*.[ch])
	@mkdir -p $(@D)
	$(CC) $(BUDGET_CFLAGS) -ffreestanding -fno-stack-protector -nostdlib -Wl,--no-undefined -o $@ $(filter %.c,$^) $(BUDGET_NOLIBC)

# On Arm, gcc's atomics would call into libgcc, which calls the C library.
BUDGET_NOLIBC = $(if $(findstring aarch64,$(shell $(CC) -dumpmachine)),-mno-outline-atomics)

lib/gpudibs/libdibs-hip-engine.so: FORCE
	$(GOENGINE) -o $@ ./preload/hip/engine
	@rm -f $(@:.so=.h)

# The shim is linked against an empty library, only to need the real NVML under that name.
REAL_NVML = libdibs-real-nvml.so

lib/gpudibs/libdibs-nvml.so: $(wildcard preload/nvml/*.[ch])
	@mkdir -p $(@D)
	$(CC) -shared -Wl,-soname,$(REAL_NVML) -o $@.empty -x c /dev/null
	$(CC) $(BUDGET_CFLAGS) -DREAL_NAME='"$(REAL_NVML)"' -Wl,-soname,libnvidia-ml.so.1,-rpath,'$$ORIGIN' \
		-o $@ $(filter %.c,$^) -Wl,--no-as-needed $@.empty -l:libdl.so.2
	@rm $@.empty
