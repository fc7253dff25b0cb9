package launch

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpudibs/gpudibs/internal/proc"
)

// KeeperName is the name under which this program must call Keep. It does not say dibs, so that
// `pkill -9 dibs` leaves a process that ends the job.
const KeeperName = "gpu-job-keeper"

// Launcher runs commands for one tenant, which the keeper makes from the brief.
type Launcher[B any] struct {
	Brief B
	// Descriptors are inherited by the keeper, under the same numbers.
	Descriptors []int
	// Release stands in for Tenant.Release if the keeper is killed.
	Release func(Outcome)
	Signals Signals
	Say     func(line string)
}

// Run runs the command to its end. If it returns an error, nothing was started or released.
func (l Launcher[B]) Run(command Command) (Outcome, error) {
	if err := adoptOrphans(); err != nil {
		return Outcome{}, fmt.Errorf("the kernel does not let dibs follow a job's processes: %w", err)
	}
	// A shell that became dibs by exec has left it its children, which are not the job's.
	var strangers []proc.Stat
	if reap(func(int, unix.WaitStatus) {}) {
		strangers = living()
	}
	keeper, line, err := l.startKeeper(command)
	if err != nil {
		return Outcome{}, err
	}
	defer line.Close()

	reports := make(chan report)
	go func() {
		defer close(reports)
		for decoder := json.NewDecoder(line); ; {
			var r report
			if decoder.Decode(&r) != nil {
				return
			}
			reports <- r
		}
	}()
	signal.Notify(l.Signals, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU, unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT)

	job := 0
	for {
		select {
		case sig := <-l.Signals:
			number, _ := sig.(syscall.Signal)
			interrupted = interrupted || number == unix.SIGINT
			_ = unix.Sendto(int(line.Fd()), []byte{byte(number)}, unix.MSG_NOSIGNAL, nil) // a dead keeper shows below
		case r, alive := <-reports:
			switch {
			case !alive:
				await(keeper)
				return l.takeOver(command, job, strangers), nil
			case r.Unconfined != "":
				await(keeper)
				return Outcome{}, &ConfineError{r.Unconfined}
			case r.Started != 0:
				job = r.Started
				letGo()
			case r.Stopped != 0:
				// The shell watches this process, so it stops when the command does.
				if stat, _ := proc.Read(job); stat.Stopped() {
					raiseByDefault(r.Stopped)
				}
			case r.Lingering != nil:
				return *r.Lingering, nil
			case r.Released != nil:
				await(keeper)
				l.Signals.awaitInterrupt(r.Released.Code)
				return *r.Released, nil
			}
		}
	}
}

// TryHiding reports whether a job could be confined, by starting a keeper that has nothing to run.
func TryHiding(nodes []string) error {
	keeper, line, err := Launcher[struct{}]{}.startKeeper(Command{Hide: nodes})
	if err != nil {
		return err
	}
	defer line.Close()
	defer await(keeper)
	if r := (report{}); json.NewDecoder(line).Decode(&r) == nil && r.Unconfined != "" {
		return &ConfineError{r.Unconfined}
	}
	return nil
}

func (l Launcher[B]) startKeeper(command Command) (pid int, line *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, nil, fmt.Errorf("starting the job's keeper: %w", err)
	}
	line = os.NewFile(uintptr(fds[0]), "keeper")
	defer unix.Close(fds[1])

	// The descriptors keep their numbers, since 3 and up may be the command's: a shell's <(…), or MPI's.
	for _, fd := range append(slices.Clip(l.Descriptors), fds[1]) {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0)
		defer unix.CloseOnExec(fd)
	}
	// Go would otherwise set up for each of hundreds of cores, and the C library for each thread.
	attributes := &syscall.ProcAttr{Env: append([]string{"GOMAXPROCS=1", "MALLOC_ARENA_MAX=1"}, os.Environ()...), Files: []uintptr{0, 1, 2}}
	if len(command.Hide) > 0 {
		attributes.Sys = namespaces()
	}
	pid, err = syscall.ForkExec("/proc/self/exe", []string{KeeperName, strconv.Itoa(fds[1])}, attributes)
	if err != nil {
		line.Close()
		if attributes.Sys != nil {
			return 0, nil, &ConfineError{fmt.Sprintf("the kernel refuses a new namespace: %v", err)}
		}
		return 0, nil, fmt.Errorf("starting the job's keeper: %w", err)
	}
	// A keeper that died before it had the order shows as any dead keeper does.
	_ = json.NewEncoder(line).Encode(order[B]{command, ignoredAtStart(), l.Descriptors, l.Brief})
	return pid, line, nil
}

// takeOver ends a job whose keeper was killed. The job's processes are now this one's.
func (l Launcher[B]) takeOver(command Command, job int, strangers []proc.Stat) Outcome {
	l.Say("the job's keeper was killed, so the job is being ended")
	outcome := Outcome{Code: CodeSignal + int(unix.SIGKILL)}
	ours := func() []proc.Stat {
		var foreign []int
		return slices.DeleteFunc(living(), func(p proc.Stat) bool {
			if slices.Contains(foreign, p.Parent) || slices.ContainsFunc(strangers, func(s proc.Stat) bool { return s.PID == p.PID }) {
				foreign = append(foreign, p.PID)
				return true
			}
			return false
		})
	}
	end := func(these func() []proc.Stat) {
		signalAll(these(), unix.SIGTERM)
		// One look can miss a process that forks and exits meanwhile, so it takes two that find nothing.
		for deadline, empty := time.Now().Add(Grace), 0; empty < 2; time.Sleep(10 * time.Millisecond) {
			left := these()
			if empty++; len(left) > 0 {
				empty = 0
			}
			if time.Now().After(deadline) {
				signalAll(left, unix.SIGKILL)
			}
			reap(func(pid int, status unix.WaitStatus) {
				if pid == job && (status.Exited() || status.Signaled()) {
					outcome.Code = exitCode(status)
				}
			})
		}
	}
	vouched := false
	if len(command.After) > 0 {
		end(func() []proc.Stat {
			return slices.DeleteFunc(ours(), func(p proc.Stat) bool { return enginesOwn(p.PID, job, unix.Getpgrp()) })
		})
		if pid, err := command.startAfter(); err != nil {
			l.Say(err.Error())
		} else {
			vouched = exitCode(await(pid)) == 0
		}
	}
	if !vouched {
		end(ours)
	}
	l.Release(outcome)
	return outcome
}
