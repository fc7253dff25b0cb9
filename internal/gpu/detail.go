package gpu

// Detail is how much a reader finds out. Each level includes those before it.
type Detail int

const (
	// Occupancy is all that placement needs: identity, links, health, and who holds memory.
	Occupancy Detail = iota
	// Telemetry adds load, temperature and power, which wake the card's firmware and are slow to read.
	Telemetry
)

// Reading is what one vendor's reader found. The GPUs are not numbered yet.
type Reading struct {
	GPUs     List
	Driver   *Driver // nil where the driver is not loaded
	Problems []string
}
