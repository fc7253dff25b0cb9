//go:build !cgo

package nvidia

import (
	"fmt"

	"github.com/gpudibs/gpudibs/internal/gpu"
)

func systemLibrary(string, gpu.Detail) (gpu.List, string, error) {
	return nil, "", fmt.Errorf("%w by a dibs that was built without cgo", errNoLibrary)
}

// Release has nothing to close without cgo.
func Release() {}
