package process

import "golang.org/x/sys/unix"

// Call is one of the system calls that set and read NUMA memory policy.
type Call string

// The calls. ROCm fails without the first, and loses placement without the others.
const (
	GetPolicy Call = "get_mempolicy"
	SetPolicy Call = "set_mempolicy"
	Bind      Call = "mbind"
)

// Calls lists them.
func Calls() []Call { return []Call{GetPolicy, SetPolicy, Bind} }

// Try makes the call in a way that changes nothing, and returns the error with which it is refused,
// or 0. A filter may kill the caller instead.
func (c Call) Try() unix.Errno {
	// The kernel answers a mode that does not exist with EINVAL, which shows that the call got there.
	const noSuchMode = 0xff
	var errno unix.Errno
	switch c {
	case GetPolicy:
		_, _, errno = unix.Syscall6(unix.SYS_GET_MEMPOLICY, 0, 0, 0, 0, 0, 0)
		return errno
	case SetPolicy:
		_, _, errno = unix.Syscall(unix.SYS_SET_MEMPOLICY, noSuchMode, 0, 0)
	case Bind:
		_, _, errno = unix.Syscall6(unix.SYS_MBIND, 0, 0, noSuchMode, 0, 0, 0)
	}
	if errno == unix.EINVAL {
		return 0
	}
	return errno
}
