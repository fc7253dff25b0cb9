package container

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/gpudibs/gpudibs/internal/gpu"
	"github.com/gpudibs/gpudibs/internal/gpu/nvidia"
)

// LoadUVM makes sure that CUDA's second module is loaded, if any of the GPUs is NVIDIA's. On a
// host the first CUDA program after a boot has nvidia-modprobe do that; a container cannot.
func LoadUVM(host *gpu.Host, gpus gpu.List) error {
	if _, err := os.Stat(nvidia.UVMNode); err == nil || host.Simulated != "" || len(gpus.Of(gpu.NVIDIA)) == 0 {
		return nil
	}
	if err := exec.Command("nvidia-modprobe", "-u", "-c=0").Run(); err != nil {
		return fmt.Errorf("CUDA needs %s, which is missing, and `nvidia-modprobe -u -c=0` did not make it: %w", nvidia.UVMNode, err)
	}
	return nil
}
