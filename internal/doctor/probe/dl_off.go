//go:build !cgo

package probe

import "errors"

var errNoCgo = errors.New("this dibs was built without cgo, and cannot load libraries")

type handle struct{}

func open(string) (handle, error) { return handle{}, errNoCgo }

func (handle) call(string, ...uintptr) (uintptr, error) { return 0, errNoCgo }

func stringAt(uintptr) string { return "" }
