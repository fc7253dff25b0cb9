package launch

import (
	"encoding/json"
	"strings"
	"syscall"
)

// The launcher sends the keeper one order as JSON, and after it single bytes: signals to pass on.
// The keeper sends reports.

// order is all that the keeper needs. Brief is for its Tenant.
type order[B any] struct {
	Command Command
	// Ignored are the signals that the launcher's own parent had it ignore, as nohup does.
	Ignored signalSet
	// Descriptors are the tenant's, which the command must not inherit.
	Descriptors []int
	Brief       B
}

// report has one field set.
type report struct {
	Unconfined string         `json:",omitempty"` // why nothing was started
	Started    int            `json:",omitempty"` // the command's PID
	Stopped    syscall.Signal `json:",omitempty"`
	// Lingering comes when the launcher may go although the job goes on, and Released when it is over.
	Lingering *Outcome `json:",omitempty"`
	Released  *Outcome `json:",omitempty"`
}

// Words are arguments or variables. They travel as bytes, since JSON would spoil any that are not UTF-8.
type Words []string

// MarshalJSON ends each word with a NUL, which no word can hold.
func (w Words) MarshalJSON() ([]byte, error) {
	var joined []byte
	for _, word := range w {
		joined = append(append(joined, word...), 0)
	}
	return json.Marshal(joined)
}

// UnmarshalJSON undoes MarshalJSON.
func (w *Words) UnmarshalJSON(data []byte) error {
	var joined []byte
	err := json.Unmarshal(data, &joined)
	words := strings.Split(string(joined), "\x00")
	*w = words[:len(words)-1]
	return err
}
