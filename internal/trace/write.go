package trace

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gpudibs/gpudibs/internal/units"
)

// Env names the file to which a job's processes append.
const Env = "DIBS_TRACE"

const (
	// Each process numbers its blocks and streams from its own number times these.
	idsPerProcess     = 1_000_000_000_000
	streamsPerProcess = 1_000_000

	// Locks lie far past the data, since some file systems refuse writes to a locked range. The
	// first is held while a process joins; the rest show which processes live.
	joinLock = 1 << 62
)

// Create starts an empty trace at path, in place of what was there.
func Create(path string, severalGPUs bool) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("cannot trace to %s: several processes append to a trace, so it must be an ordinary file", path)
	}
	first := header
	if severalGPUs {
		first = headerWithGPU
	}
	if err := os.WriteFile(path, []byte(first+"\n"), 0o666); err != nil {
		return fmt.Errorf("starting the trace: %w", err)
	}
	return nil
}

// Writer appends one process's events to a trace. Each is written at once, because the trace that
// matters most is that of a job that crashed. It is safe for several threads, and a nil Writer
// records nothing.
type Writer struct {
	mu       sync.Mutex
	file     *os.File
	identity os.FileInfo
	withGPU  bool
	process  uint64
	lastID   uint64
	streams  map[uint64]uint64
	live     map[uint64]Event // by address
	row      []byte
	stopped  bool
}

// Append joins the trace that Create started. It first frees the blocks of processes that have
// ended, so that a script's programs do not seem to hold their memory all at once.
func Append(path string) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return nil, fmt.Errorf("joining the trace: %w", err)
	}
	w := &Writer{file: file, streams: map[uint64]uint64{0: 0}, live: map[uint64]Event{}}
	if err := w.join(); err != nil {
		file.Close()
		return nil, fmt.Errorf("joining the trace: %w", err)
	}
	return w, nil
}

// lock reports the lock in the way, for F_OFD_GETLK. Where the file system has no locks, every
// process is taken to live.
func (w *Writer) lock(command int, kind int16, at uint64) int16 {
	lock := unix.Flock_t{Type: kind, Whence: io.SeekStart, Start: int64(at), Len: 1}
	for errors.Is(unix.FcntlFlock(w.file.Fd(), command, &lock), unix.EINTR) {
		continue
	}
	return lock.Type
}

func (w *Writer) lives(process uint64) bool {
	return w.lock(unix.F_OFD_GETLK, unix.F_WRLCK, joinLock+1+process) != unix.F_UNLCK
}

func (w *Writer) join() (err error) {
	w.lock(unix.F_OFD_SETLKW, unix.F_WRLCK, joinLock)
	defer w.lock(unix.F_OFD_SETLK, unix.F_UNLCK, joinLock)
	if w.identity, err = w.file.Stat(); err != nil {
		return err
	}
	reader, err := NewReader(io.NewSectionReader(w.file, 0, math.MaxInt64), w.file.Name())
	if err != nil {
		return err
	}
	w.withGPU = reader.columns == 5
	// A process counts as dead only if it was before all its rows were read: hence the second pass.
	dead := map[uint64]bool{}
	for event, err := reader.Next(); err == nil; event, err = reader.Next() {
		for ; w.process <= event.ID/idsPerProcess; w.process++ {
			dead[w.process] = !w.lives(w.process)
		}
	}
	if info, err := w.file.Stat(); err == nil && info.Size() != w.identity.Size() {
		if reader, err = NewReader(io.NewSectionReader(w.file, 0, math.MaxInt64), w.file.Name()); err != nil {
			return err
		}
		for _, err = reader.Next(); err == nil; {
			_, err = reader.Next()
		}
	}
	for _, id := range slices.Sorted(maps.Keys(reader.live)) {
		if block := reader.live[id]; dead[id/idsPerProcess] {
			block.Op = Free
			w.write(block)
		}
	}
	// Processes that have joined but written nothing yet show only in their locks.
	for last := w.process + 4096; w.process < last && w.lives(w.process); {
		w.process++
	}
	// Unlike the other locks this one is the process's, so a forked child does not keep it alive.
	w.lock(unix.F_SETLK, unix.F_WRLCK, joinLock+1+w.process)
	w.lastID = w.process * idsPerProcess
	return nil
}

// Alloc records a new block. The stream is any number that tells it from the process's others, and
// 0 for the default stream or a synchronous call.
func (w *Writer) Alloc(gpu string, address uint64, size units.Bytes, stream uint64) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.free(address, stream) // an address that comes again was freed in some way that we did not see
	w.lastID++
	block := Event{Op: Alloc, ID: w.lastID, Bytes: size, Stream: w.number(stream), GPU: gpu}
	w.live[address] = block
	w.write(block)
}

// Free records the end of a block, and ignores an address that has none. Call it before the driver,
// which may hand the address to another thread at once.
func (w *Writer) Free(address, stream uint64) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.free(address, stream)
}

func (w *Writer) free(address, stream uint64) {
	if block, ok := w.live[address]; ok {
		delete(w.live, address)
		block.Op, block.Stream = Free, w.number(stream)
		w.write(block)
	}
}

func (w *Writer) number(stream uint64) uint64 {
	number, ok := w.streams[stream]
	if !ok {
		if len(w.streams) == streamsPerProcess { // a program that makes streams without end
			w.streams = map[uint64]uint64{0: 0}
		}
		number = uint64(len(w.streams))
		w.streams[stream] = number
	}
	return w.process*streamsPerProcess + number
}

func (w *Writer) write(e Event) {
	if w.stopped {
		return
	}
	w.row = append(w.row[:0], e.Op.String()...)
	for _, number := range [...]uint64{e.ID, uint64(e.Bytes), e.Stream} {
		w.row = strconv.AppendUint(append(w.row, ','), number, 10)
	}
	if w.withGPU {
		w.row = append(append(w.row, ','), e.GPU...)
	}
	// A program that closes every descriptor may since have opened its own data under our number.
	info, err := w.file.Stat()
	if err == nil && !os.SameFile(info, w.identity) {
		err = errors.New("the program closed its descriptor")
	}
	if err == nil {
		_, err = w.file.Write(append(w.row, '\n'))
	}
	if err != nil {
		w.stopped = true
		_, _ = unix.Write(unix.Stderr, []byte("dibs: the trace stops here: "+err.Error()+"\n"))
	}
}

// Close leaves the trace, as the end of the process would.
func (w *Writer) Close() error {
	if w == nil {
		return nil
	}
	return w.file.Close()
}
