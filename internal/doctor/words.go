package doctor

import (
	"fmt"
	"strings"

	"github.com/gpudibs/gpudibs/internal/doctor/process"
	"github.com/gpudibs/gpudibs/internal/gpu"
)

// addresses is never nil.
func addresses(gpus gpu.List) []gpu.PCIAddress {
	list := make([]gpu.PCIAddress, len(gpus))
	for i, g := range gpus {
		list[i] = g.PCI
	}
	return list
}

// some lists things, and counts those past the eighth.
func some[T any](things []T) string {
	const most = 8
	if len(things) == 0 {
		return "none"
	}
	var names []string
	for _, thing := range things[:min(len(things), most)] {
		names = append(names, fmt.Sprint(thing))
	}
	if len(things) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(things)-most)
	}
	return strings.Join(names, ", ")
}

// named goes by address, because masks, dibs and nvidia-smi may each give a GPU another number.
func named(gpus gpu.List) string { return some(addresses(gpus)) }

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

func lines(texts ...string) string { return strings.Join(texts, "\n") }

func (r Runtime) title() string {
	if r == OpenCL {
		return "OpenCL"
	}
	return strings.ToUpper(string(r))
}

func title(vendor gpu.Vendor) string { return strings.ToUpper(string(vendor)) }

// askSlurm is the only way to more GPUs inside a Slurm job: the others are other jobs'.
const askSlurm = "srun --gres=gpu:1 COMMAND\nA Slurm job may use only as many GPUs as it asked for."

func (e *exam) inSlurmJob() bool { return e.Process.Getenv("SLURM_JOB_ID") != "" }

// remedies holds one fix for each way of starting a process. An empty one falls back on host.
type remedies struct{ host, docker, podman, kubernetes string }

func (e *exam) remedy(r remedies) string {
	fix := map[process.Platform]string{process.Docker: r.docker, process.Podman: r.podman, process.Kubernetes: r.kubernetes}[e.Process.Platform]
	if fix == "" {
		return r.host
	}
	return fix
}

// withFlags is the fix for both engines where they take the same flags.
func (r remedies) withFlags(flags string) remedies {
	r.docker, r.podman = "docker run "+flags+" ...", "podman run "+flags+" ..."
	return r
}
