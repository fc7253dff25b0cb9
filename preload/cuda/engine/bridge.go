package main

/*
#cgo CFLAGS: -O2 -Wall
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include "bridge.h"
*/
import "C"

import (
	"sync/atomic"
	"unsafe"
)

// A call is one of the program's, which the shim has passed on. It lives on the caller's C stack.
type call C.struct_dibs_call

func (c *call) word(i int) uintptr { return uintptr(c.args[i]) }
func (c *call) size(i int) uint64  { return uint64(c.args[i]) }

// integer reads an argument of 32 bits, above which a register may hold anything.
func (c *call) integer(i int) int32 { return int32(c.args[i]) }

// pointer reads an argument that points into the program's memory. It may be nil.
func pointer[T any](c *call, i int) *T { return *(**T)(unsafe.Pointer(&c.args[i])) }

// forward makes the call as the program meant it.
func (c *call) forward() result { return result(C.dibs_forward((*C.struct_dibs_call)(c))) }

func (c *call) ready() bool     { return c.stream_state == C.STREAM_READY }
func (c *call) capturing() bool { return c.stream_state == C.STREAM_CAPTURING }

func (c *call) streamKey() streamKey {
	return streamKey{handle(c.stream), handle(c.context), uint64(c.stream_id)}
}

func newTicket() *ticket { return (*ticket)(C.calloc(1, C.sizeof_struct_dibs_ticket)) }

func (c *call) give(t *ticket) { c.ticket = (*C.struct_dibs_ticket)(unsafe.Pointer(t)) }

const (
	punched = C.PUNCHED

	legacyStream    handle = C.STREAM_LEGACY
	perThreadStream handle = C.STREAM_PER_THREAD

	gateAlways    = C.GATE_ALWAYS
	gateDefrag    = C.GATE_DEFRAG
	gatePooled    = C.GATE_POOLED
	gateThreshold = C.GATE_THRESHOLD
	gateGraphs    = C.GATE_GRAPHS
)

// running is this process's engine. It is set before any gate opens.
var running *engine

//export engineStart
func engineStart(link *C.struct_dibs_link) {
	loadDriver(library{link.driver})
	running = newEngine((*atomic.Uint32)(unsafe.Pointer(&link.gates)))
	running.start()
}

//export engineStop
func engineStop() { running.stop() }

//export engineCall
func engineCall(raw *C.struct_dibs_call) C.int { return C.int(running.dispatch((*call)(raw))) }

func (e *engine) dispatch(c *call) result {
	switch c.op {
	case C.OP_ALLOC_ASYNC:
		return e.allocAsync(c, 0)
	case C.OP_ALLOC_FROM_POOL:
		if c.word(2) == 0 {
			return c.forward()
		}
		return e.allocAsync(c, handle(c.word(2)))
	case C.OP_FREE_ASYNC:
		return e.freeAsync(c)
	case C.OP_ALLOC:
		return e.alloc(c, plainBlock, c.size(1))
	case C.OP_ALLOC_PITCH:
		return e.alloc(c, plainBlock, product(roundUp(c.size(2), pitchAlignment), c.size(3)))
	case C.OP_ALLOC_MANAGED:
		return e.alloc(c, managedBlock, c.size(1))
	case C.OP_FREE:
		return e.free(c)
	case C.OP_ARRAY:
		return e.alloc(c, arrayBlock, pointer[array2D](c, 1).bytes())
	case C.OP_ARRAY_3D:
		return e.alloc(c, arrayBlock, pointer[array3D](c, 1).bytes(1))
	case C.OP_ARRAY_MIPMAPPED:
		return e.alloc(c, arrayBlock, pointer[array3D](c, 1).bytes(uint32(c.integer(2))))
	case C.OP_ARRAY_DESTROY:
		return e.freeDriverBlock(c, 0)
	case C.OP_CREATE:
		return e.createPhysical(c)
	case C.OP_RELEASE:
		return e.releasePhysical(c)
	case C.OP_MAP:
		return e.mapPhysical(c)
	case C.OP_UNMAP:
		return e.unmapPhysical(c)
	case C.OP_RETAIN:
		return e.retainPhysical(c)
	case C.OP_INFO:
		return e.memoryInfo(c)
	case C.OP_TOTAL:
		return e.totalMemory(c)
	case C.OP_RANGE:
		return e.addressRange(c)
	case C.OP_ATTRIBUTE:
		return e.pointerAttribute(c)
	case C.OP_ATTRIBUTES:
		return e.pointerAttributes(c)
	case C.OP_POOL_CREATE:
		return e.createPool(c)
	case C.OP_POOL_DESTROY:
		return e.destroyPool(c)
	case C.OP_POOL_OF_DEVICE:
		return e.poolOf(c, &location{locationDevice, c.integer(1)}, allocationPinned)
	case C.OP_POOL_OF_LOCATION:
		return e.poolOf(c, pointer[location](c, 1), c.integer(2))
	case C.OP_POOL_CHOOSE:
		return e.choosePool(c)
	case C.OP_POOL_SET:
		return e.setPoolAttribute(c)
	case C.OP_POOL_GET:
		return e.getPoolAttribute(c)
	case C.OP_POOL_TRIM:
		return e.trimPool(c)
	case C.OP_POOL_ACCESS:
		return e.setPoolAccess(c)
	case C.OP_STREAM_DESTROY:
		return e.destroyStream(c)
	case C.OP_RECORD:
		return e.recordEvent(c)
	case C.OP_WAIT:
		return e.waitEvent(c)
	case C.OP_EVENT_DESTROY:
		return e.destroyEvent(c)
	case C.OP_SYNCHRONIZE:
		return e.synchronize(c)
	case C.OP_BEGIN_CAPTURE:
		return e.beginCapture(c)
	case C.OP_END_CAPTURE:
		return e.endCapture(c)
	case C.OP_GRAPH_ALLOC_NODE:
		return e.addAllocNode(c)
	case C.OP_GRAPH_LAUNCH:
		return e.launchGraph(c)
	case C.OP_CONTEXT_V2:
		return e.createContext(c, c.integer(2), true)
	case C.OP_CONTEXT_V3:
		return e.createContext(c, c.integer(4), c.integer(2) == 0)
	case C.OP_CONTEXT_V4:
		return e.createContext(c, c.integer(3), pointer[contextParams](c, 1).ordinary())
	case C.OP_CONTEXT_DESTROY:
		return e.destroyContext(c)
	case C.OP_GREEN_DESTROY:
		return e.destroyGreenContext(c)
	case C.OP_PRIMARY_RETAIN:
		return e.retainPrimary(c)
	case C.OP_PRIMARY_RELEASE:
		return e.releasePrimary(c)
	}
	return e.retry(c)
}

// getenv sees what the program has set since it started, which os.Getenv in a library does not.
func getenv(name string) string {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	return C.GoString(C.getenv(cname))
}

type library struct{ handle unsafe.Pointer }

func openLibrary(name string) (library, bool) {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	l := library{C.dlopen(cname, C.RTLD_LAZY|C.RTLD_LOCAL)}
	if l.handle == nil {
		C.dlerror()
	}
	return l, l.handle != nil
}

// function is a library's, and nil if the library lacks it.
type function struct{ address unsafe.Pointer }

func (l library) function(name string) function {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	return function{C.dibs_symbol(l.handle, cname)}
}

func (f function) exists() bool { return f.address != nil }

// in makes a driver call of our own in a context, or if that is 0, in whichever is current.
//
//go:uintptrescapes
func (f function) in(context handle, args ...uintptr) result {
	if !f.exists() {
		return notSupported
	}
	a := words(args)
	return result(C.dibs_invoke(f.address, C.dibs_word(context), a[0], a[1], a[2], a[3], a[4]))
}

// call makes a call that cannot disturb a capture.
//
//go:uintptrescapes
func (f function) call(args ...uintptr) result {
	if !f.exists() {
		return notSupported
	}
	a := words(args)
	return result(C.dibs_invoke_plain(f.address, a[0], a[1], a[2], a[3], a[4]))
}

func words(args []uintptr) (a [5]C.dibs_word) {
	for i, arg := range args {
		a[i] = C.dibs_word(arg)
	}
	return a
}
