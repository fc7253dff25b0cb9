package ptx

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// nvJitLink runs in worker processes, not threads. It crashes on some inputs, such as an
// architecture that it does not know. It reports some errors, such as a symbol defined twice, only
// on standard error, and returns success. And processes share none of its locks.

// A frame is a count and that many blobs, each after its length. A request's first blob is its
// options, and an answer's is its cubin.
func writeFrame(w io.Writer, blobs ...[]byte) error {
	frame := binary.LittleEndian.AppendUint64(nil, uint64(len(blobs)))
	for _, blob := range blobs {
		frame = append(binary.LittleEndian.AppendUint64(frame, uint64(len(blob))), blob...)
	}
	_, err := w.Write(frame)
	return err
}

func readFrame(r io.Reader) (blobs [][]byte, err error) {
	var count, size uint64
	for err = binary.Read(r, binary.LittleEndian, &count); err == nil && uint64(len(blobs)) < count; {
		if err = binary.Read(r, binary.LittleEndian, &size); err != nil {
			break
		}
		var blob []byte
		if blob, err = io.ReadAll(io.LimitReader(r, int64(size))); err == nil && uint64(len(blob)) != size {
			err = io.ErrUnexpectedEOF
		}
		blobs = append(blobs, blob)
	}
	if err == nil && count == 0 {
		err = io.ErrUnexpectedEOF
	}
	return blobs, err
}

func (a answer) write(w io.Writer) error {
	blobs := [][]byte{a.Cubin}
	for _, log := range a.Logs {
		blobs = append(blobs, []byte(log))
	}
	return writeFrame(w, blobs...)
}

func readAnswer(r io.Reader) (answer, error) {
	blobs, err := readFrame(r)
	if err != nil {
		return answer{}, err
	}
	result := answer{Cubin: blobs[0]}
	for _, log := range blobs[1:] {
		result.Logs = append(result.Logs, string(log))
	}
	return result, nil
}

func (r request) write(w io.Writer) error {
	options, err := json.Marshal(r.Options)
	if err != nil {
		return err
	}
	return writeFrame(w, append([][]byte{options}, r.Sources...)...)
}

// Serve is a worker: it answers the requests on standard input until that ends. Answers go to
// descriptor 3, where nothing that the library prints can mix with them.
func Serve(library string) error {
	runtime.LockOSThread() // the library keeps state by thread, and crashes if a link moves to another
	in, out := bufio.NewReader(os.Stdin), os.NewFile(3, "answers")
	keepHeap()
	compiler, err := openNVJitLink(library)
	if err != nil {
		return err
	}
	for err = (answer{}).write(out); err == nil; { // the first answer says that the library loaded
		var blobs [][]byte
		if blobs, err = readFrame(in); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			break
		}
		job := request{Sources: blobs[1:]}
		if err = json.Unmarshal(blobs[0], &job.Options); err == nil {
			err = compiler.compile(job).write(out)
		}
	}
	return err
}

// process is the other end of Serve.
type process struct {
	command  []string
	running  *exec.Cmd
	requests io.WriteCloser
	answers  *os.File
	printed  *os.File // a file, so that all that came before an answer is there to read after it
	read     int64
}

func (p *process) start() error {
	fd, err := unix.MemfdCreate("compiler-output", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	p.printed, p.read = os.NewFile(uintptr(fd), "compiler-output"), 0
	var theirs *os.File
	if p.answers, theirs, err = os.Pipe(); err != nil {
		return err
	}
	command := exec.Command(p.command[0], p.command[1:]...)
	command.Stdout, command.Stderr, command.ExtraFiles = p.printed, p.printed, []*os.File{theirs}
	command.Env = append(os.Environ(), "GOMAXPROCS=1")
	if p.requests, err = command.StdinPipe(); err == nil {
		err = command.Start()
	}
	theirs.Close()
	if err != nil {
		return err
	}
	p.running = command
	if _, err := readAnswer(p.answers); err != nil {
		return errors.New(strings.TrimPrefix(strings.TrimSpace(p.output()), "dibs: "))
	}
	p.output() // what the loader said at start-up is about no file
	return nil
}

// output gives what the worker has printed since the last call.
func (p *process) output() string {
	text, _ := io.ReadAll(io.NewSectionReader(p.printed, p.read, 1<<40)) // memory does not fail to read
	p.read += int64(len(text))
	return string(text)
}

func (p *process) compile(job request) (result answer, err error) {
	if p.running == nil {
		if err := p.start(); err != nil {
			return answer{}, fmt.Errorf("starting nvJitLink: %w", err)
		}
	}
	if err = job.write(p.requests); err == nil {
		result, err = readAnswer(p.answers)
	}
	printed := p.output()
	if err != nil {
		printed, _, _ = strings.Cut(printed, "SIG") // Go's account of a crash in C helps nobody here
		if !isFailure(printed) {
			printed += "\nerror: the compiler crashed, or was killed for want of memory"
		}
	}
	for len(result.Logs) <= len(job.Sources) {
		result.Logs = append(result.Logs, "")
	}
	result.Logs[len(job.Sources)] += printed
	if isFailure(printed) {
		result.Cubin = nil
	}
	if len(result.Cubin) == 0 {
		p.close() // the library is not trusted to be sound after an error
	}
	return result, nil
}

func isFailure(printed string) bool {
	for line := range strings.Lines(printed) {
		if _, text := splitMessage(strings.TrimSpace(line)); strings.HasPrefix(text, "error: ") {
			return true
		}
	}
	return false
}

func (p *process) close() {
	if p.running != nil {
		_ = p.running.Process.Kill() // it has nothing to save, and may have ended already
		_ = p.running.Wait()
	}
	p.answers.Close()
	p.printed.Close()
	*p = process{command: p.command}
}
