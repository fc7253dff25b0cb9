# Each part of the product adds its own files to these targets from mk/*.mk.

GO      ?= go
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
GOBUILD  = $(GO) build -ldflags '-s -w -X github.com/gpudibs/gpudibs/internal/tree.version=$(VERSION)'

# go-nvml binds every NVML call, the deprecated ones too.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

.PHONY: all test lint e2e bench gpu-test clean FORCE

all: bin/dibs

bin/dibs: FORCE
	$(GOBUILD) -o $@ ./cmd/dibs

include $(wildcard mk/*.mk)

test: all
	$(GO) test ./...

lint:
	$(GO) vet -tags e2e,gpu,bench ./...
	golangci-lint run

# One package at a time, because the rigs share the machine's mounts, cgroups and cores.
e2e: all
	$(GO) test -tags e2e -count=1 -p 1 -timeout 20m ./e2e/...

bench: all
	$(GO) test -tags bench -count=1 -p 1 -timeout 20m -v ./bench/...

# A GPU machine needs no Go: run `make all bin/gpu.test` elsewhere and copy the tree over.
HAVE_GO := $(shell command -v $(GO))

bin/gpu.test: FORCE
	$(GO) test -c -ldflags '-s -w' -tags gpu -o $@ ./e2e/gpu

gpu-test: $(if $(HAVE_GO),all bin/gpu.test)
	bin/gpu.test -test.v $(TESTFLAGS)

clean:
	rm -rf bin lib dist
