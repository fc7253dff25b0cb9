package ptx

import (
	"bytes"
	"runtime"
	"unsafe"
)

// function is a C function of integers and pointers that returns a status.
type function func(args ...uintptr) int

// pins lends Go's memory to C until Unpin.
type pins struct{ runtime.Pinner }

func lend[T any](p *pins, pointer *T) uintptr {
	p.Pin(pointer)
	return uintptr(unsafe.Pointer(pointer))
}

// text lends a copy with a NUL at its end.
func (p *pins) text(text string) uintptr { return lend(p, &append([]byte(text), 0)[0]) }

func cString(buffer []byte) string {
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}
