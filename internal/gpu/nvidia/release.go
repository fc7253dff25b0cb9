//go:build cgo

package nvidia

// Release closes NVML, which the next Read starts anew. An open NVML keeps cards from being reset,
// and knows only those that it found at its start.
func Release() {
	system.Lock()
	defer system.Unlock()
	if system.library != nil {
		_ = system.library.Shutdown() // if it fails, the next start only counts one more user
		system.library = nil
	}
}
