//go:build !cgo

package ptx

import "errors"

func openLibrary(string, map[*function][]string) error {
	return errors.New("this dibs was built without cgo, so it cannot load a compiler")
}

func foreignBytes(uintptr, uintptr) []byte { return nil }

func keepHeap() {}
