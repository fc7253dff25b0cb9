//go:build !cgo

package nvidia

// Release has nothing to close without cgo.
func Release() {}
