//go:build gpu

// Package gpu_test measures dibs beside NVIDIA's driver on a real GPU, which must be otherwise idle.
// Each test is a row of the table in docs/performance.md, and fails if the row's requirement is missed.
// It runs from the root of a built tree, and needs nvcc, and Python with PyTorch, JAX and CuPy.
package gpu_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpudibs/gpudibs/internal/testenv"
)

var (
	scratch  string
	compiled = map[string]func() error{}
)

// compileError carries what nvcc said.
type compileError string

func (e compileError) Error() string { return string(e) }

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "gpu-bench"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	if _, err := os.Stat("testdata"); err != nil {
		if err := os.Chdir("bench/gpu"); err != nil {
			panic(err)
		}
	}
	// Everything is compiled first, so that no compiler runs beside a measurement.
	var all sync.WaitGroup
	for name, libraries := range map[string][]string{
		"frag": nil, "frag_watched": nil, "churn": nil, "pairs": nil, "contexts": {"-lcuda", "-lnvJitLink"},
	} {
		compiled[name] = sync.OnceValue(func() error {
			args := append([]string{"-O2", "-arch=native", "-o", filepath.Join(scratch, name), "testdata/" + name + ".cu"}, libraries...)
			if out, err := exec.Command("nvcc", args...).CombinedOutput(); err != nil {
				return compileError(err.Error() + "\n" + string(out))
			}
			return nil
		})
		compile := compiled[name]
		all.Go(func() { _ = compile() }) // the row that needs the program reports the error
	}
	all.Wait()
	m.Run()
}

func program(t *testing.T, name string) string {
	if err := compiled[name](); err != nil {
		t.Fatalf("compiling %s: %v", name, err)
	}
	return filepath.Join(scratch, name)
}

// bare runs a command on the driver alone. It may start with NAME=VALUE words.
func bare(t *testing.T, args ...string) testenv.Result {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, "env", args...)
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	command.WaitDelay = 5 * time.Second
	command.Env = append(os.Environ(), "CUDA_CACHE_DISABLE=1", "DIBS_STATE_DIR="+filepath.Join(scratch, "state"), "DIBS_CONFIG="+os.DevNull)
	return testenv.Run(t, command)
}

// under runs a command under `dibs run` with flags.
func under(t *testing.T, flags string, args ...string) testenv.Result {
	var words []string
	for strings.Contains(args[0], "=") {
		words, args = append(words, args[0]), args[1:]
	}
	words = append(append(words, testenv.Built(t, "bin/dibs"), "run"), strings.Fields(flags)...)
	return bare(t, append(append(words, "--"), args...)...)
}

// number finds the figure that a pattern's group matches in a program's output.
func number(t *testing.T, r testenv.Result, pattern string) float64 {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(r.Stdout)
	if match == nil {
		t.Fatalf("no %q in the output; exit code %d\n%s%s", pattern, r.Code, r.Stdout, r.Stderr)
	}
	n, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// compare logs a figure beside the driver's, and requires their ratio to be at most limit.
func compare(t *testing.T, what, unit string, driver, dibs, limit float64) {
	t.Helper()
	t.Logf("%s: driver %g %s, dibs %g %s, ratio %.3f (at most %g)", what, driver, unit, dibs, unit, dibs/driver, limit)
	if dibs > limit*driver {
		t.Errorf("%s misses its requirement", what)
	}
}

func said(r testenv.Result) string { return strings.TrimSpace(r.Stdout + r.Stderr) }
