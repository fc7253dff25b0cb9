package main

import (
	"fmt"
	"math"
	"os"
	"sync"
	"unsafe"
)

// nvml asks the driver what this process holds. It is opened at first use.
type nvml struct {
	mu                sync.Mutex
	opened            bool
	byUUID, processes function
	devices           map[[16]byte]handle
	list              []nvmlProcess
}

type nvmlProcess struct {
	pid  uint32
	used uint64
	_    [2]uint32
}

const nvmlListTooShort = 7

func (n *nvml) open() {
	n.opened, n.devices, n.list = true, map[[16]byte]handle{}, make([]nvmlProcess, 16)
	if l, ok := openLibrary("libnvidia-ml.so.1"); ok && l.function("nvmlInit_v2").call() == success {
		n.byUUID = l.function("nvmlDeviceGetHandleByUUID")
		n.processes = l.function("nvmlDeviceGetComputeRunningProcesses_v3")
	}
}

func (n *nvml) device(u [16]byte) handle {
	device, known := n.devices[u]
	for _, kind := range []string{"GPU", "MIG"} {
		if !known && device == 0 {
			name := fmt.Appendf(nil, "%s-%x-%x-%x-%x-%x\x00", kind, u[:4], u[4:6], u[6:8], u[8:10], u[10:])
			n.byUUID.call(uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&device)))
		}
	}
	n.devices[u] = device
	return device
}

// held is false without NVML, and where it lists processes by their numbers in another namespace.
func (n *nvml) held(uuid [16]byte) (uint64, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.opened {
		n.open()
	}
	device := n.device(uuid)
	if device == 0 {
		return 0, false
	}
	count := uint32(len(n.list))
	r := n.processes.call(uintptr(device), uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&n.list[0])))
	if r == nvmlListTooShort {
		count += 16
		n.list = make([]nvmlProcess, count)
		r = n.processes.call(uintptr(device), uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(&n.list[0])))
	}
	if r != success {
		return 0, false
	}
	for _, p := range n.list[:count] {
		if int(p.pid) == os.Getpid() {
			return p.used, p.used != math.MaxUint64
		}
	}
	return 0, false
}
