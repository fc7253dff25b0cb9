all: lib/gpudibs/rocm-smi

# Static, to run in any image. Not in bin/, where it would shadow a host's own.
lib/gpudibs/rocm-smi: FORCE
	CGO_ENABLED=0 $(GOBUILD) -o $@ ./cmd/rocm-smi
