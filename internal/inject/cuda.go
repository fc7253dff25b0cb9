package inject

import "errors"

// cuda puts the CUDA shim in front of the driver.
func (b *builder) cuda() error {
	if _, ok := b.driver("libcuda.so.1"); !ok {
		return errNoDriver
	}
	return errors.New("this build of dibs has no CUDA engine")
}
