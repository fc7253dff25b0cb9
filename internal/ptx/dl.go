//go:build cgo

package ptx

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

typedef uintptr_t word;

// Every function that we call takes at most eight integers or pointers, and ignores any more.
static int call(void *function, word *a) {
	return ((int (*)(word, word, word, word, word, word, word, word))function)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
}

static void *pointer(word address) { return (void *)address; }

static void keep_heap(void) {
#ifdef M_TRIM_THRESHOLD
	mallopt(M_TRIM_THRESHOLD, 512 << 20);
	mallopt(M_MMAP_THRESHOLD, 32 << 20);
	mallopt(M_TOP_PAD, 16 << 20);
#endif
}
*/
import "C"

import (
	"errors"
	"runtime"
	"unsafe"
)

// openLibrary loads a library for good, and binds each function to the first of its names there.
func openLibrary(path string, functions map[*function][]string) error {
	runtime.LockOSThread() // dlerror is the thread's
	defer runtime.UnlockOSThread()
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	handle := C.dlopen(name, C.RTLD_NOW)
	if handle == nil {
		return errors.New(C.GoString(C.dlerror()))
	}
	for bound, names := range functions {
		for _, name := range names {
			symbol := C.CString(name)
			address := C.dlsym(handle, symbol)
			C.free(unsafe.Pointer(symbol))
			if address != nil {
				*bound = func(args ...uintptr) int {
					var words [8]C.word
					for i, arg := range args {
						words[i] = C.word(arg)
					}
					return int(C.call(address, &words[0]))
				}
				break
			}
		}
		if *bound == nil {
			return errors.New(path + " has no function " + names[0])
		}
	}
	return nil
}

// foreignBytes copies memory that a library owns.
func foreignBytes(address, size uintptr) []byte {
	return append([]byte(nil), unsafe.Slice((*byte)(C.pointer(C.word(address))), size)...)
}

// keepHeap stops malloc from giving memory back between compiles. Each would fault thousands of
// pages in again, and page faults do not scale with cores.
func keepHeap() { C.keep_heap() }
