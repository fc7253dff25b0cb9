// A Go program that uses CUDA.
package main

// #cgo LDFLAGS: -Wl,--unresolved-symbols=ignore-all
// int cuInit(unsigned);
import "C"

import "os"

func main() { os.Exit(int(C.cuInit(0))) }
