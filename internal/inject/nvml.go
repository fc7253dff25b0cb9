package inject

const (
	nvmlSoname = "libnvidia-ml.so.1"
	nvmlShim   = "libdibs-nvml.so"
	realNVML   = "libdibs-real-nvml.so" // the name under which the shim needs it
)

// nvml makes NVML, and so nvidia-smi, report the budget. The shim is found by name rather than
// preloaded, so that NVML enters only the processes that ask for it.
func (b *builder) nvml() {
	driver, ok := b.driver(nvmlSoname)
	if !ok {
		return
	}
	shim, err := b.lib(nvmlShim)
	if err != nil {
		b.note("%v; NVML will show the job the whole GPU", err)
		return
	}
	b.link(realNVML, driver)
	b.link(nvmlSoname, shim)
	b.prepend("LD_LIBRARY_PATH", b.linkDir())
}
