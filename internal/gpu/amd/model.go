package amd

import (
	"cmp"
	"strings"

	"github.com/gpudibs/gpudibs/internal/gpu"
)

// modelOf knows the data centre cards by PCI device id.
func modelOf(deviceID string) string {
	switch deviceID {
	case "66a1":
		return "mi60"
	case "738c", "738e":
		return "mi100"
	case "740f":
		return "mi210"
	case "7408":
		return "mi250x"
	case "740c":
		return "mi250"
	case "74a0":
		return "mi300a"
	case "74a1", "74a9", "74b5", "74bd":
		return "mi300x"
	case "74a2", "74a8", "74b6":
		return "mi308x"
	case "74a5", "74b9":
		return "mi325x"
	case "75a0", "75b0":
		return "mi350x"
	case "75a3", "75b3":
		return "mi355x"
	}
	return ""
}

// model names a card by the best evidence there is: its id, its product name, its instruction set.
func model(deviceID, product, arch string) (model, name string) {
	if model = modelOf(deviceID); model != "" {
		return model, "AMD Instinct " + strings.ToUpper(model)
	}
	return cmp.Or(gpu.ModelFromName(product), arch, "amd"+deviceID), product
}

// Model names a card that no driver describes, such as one bound to vfio-pci.
func Model(deviceID string) string {
	name, _ := model(deviceID, "", "")
	return name
}
