// Package devnode asks the kernel whether a device file would open, without opening it.
package devnode

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gpudibs/gpudibs/internal/gpu"
)

// Reach tests a node for reading and writing. access(2) consults the device cgroup as open(2) does,
// and does not wake the GPU.
func Reach(path string) gpu.Reach {
	switch err := unix.Access(path, unix.R_OK|unix.W_OK); {
	case errors.Is(err, unix.EPERM):
		return gpu.Refused
	case errors.Is(err, unix.EACCES):
		return gpu.Forbidden
	case err != nil, covered(path):
		return gpu.Missing
	}
	return gpu.Reachable
}

// covered reports whether /dev/null is mounted over the node, which is how confinement hides one.
func covered(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3)
}
