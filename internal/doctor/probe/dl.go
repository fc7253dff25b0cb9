//go:build cgo

package probe

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

// Both of our ABIs pass integers and pointers in registers, so a function ignores the ones it lacks.
static uintptr_t call(void *function, uintptr_t a, uintptr_t b, uintptr_t c) {
	return ((uintptr_t (*)(uintptr_t, uintptr_t, uintptr_t))function)(a, b, c);
}
static const char *text(uintptr_t address) { return (const char *)address; }
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

type handle struct{ pointer unsafe.Pointer }

func open(path string) (handle, error) {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	if pointer := C.dlopen(name, C.RTLD_NOW); pointer != nil {
		return handle{pointer}, nil
	}
	return handle{}, errors.New(C.GoString(C.dlerror()))
}

// call calls a function of at most three arguments.
func (h handle) call(function string, args ...uintptr) (uintptr, error) {
	name := C.CString(function)
	defer C.free(unsafe.Pointer(name))
	symbol := C.dlsym(h.pointer, name)
	if symbol == nil {
		return 0, fmt.Errorf("the library has no %s", function)
	}
	var registers [3]C.uintptr_t
	for i, arg := range args {
		registers[i] = C.uintptr_t(arg)
	}
	return uintptr(C.call(symbol, registers[0], registers[1], registers[2])), nil
}

func stringAt(address uintptr) string { return C.GoString(C.text(C.uintptr_t(address))) }
