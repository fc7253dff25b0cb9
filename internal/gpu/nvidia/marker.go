//go:build cgo

package nvidia

// Inside a job with a memory budget, NVML is behind the shim of preload/nvml, which shows GPUs the
// size of the budget. It steps aside for a program that exports this symbol.

// #cgo LDFLAGS: -Wl,--export-dynamic
// const char dibs_reads_real_gpus = 1;
import "C"
