package render

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestUpgradeLeavesOpenFilesAlone(t *testing.T) {
	options := Options{Tree: t.TempDir(), StateDir: t.TempDir()}
	source, target := filepath.Join(options.Tree, libFolder, "sub/library"), filepath.Join(options.libDir(), "sub/library")
	must(t, os.MkdirAll(filepath.Dir(source), 0o700))
	must(t, os.WriteFile(source, []byte("old"), 0o600))
	must(t, New(options).install())
	inUse, err := os.Open(target)
	must(t, err)
	defer inUse.Close()

	must(t, os.WriteFile(source, []byte("new"), 0o600))
	upgraded := New(options)
	must(t, upgraded.install())
	must(t, os.RemoveAll(options.StateDir))
	must(t, upgraded.install())
	old, _ := io.ReadAll(inUse)
	now, _ := os.ReadFile(target)
	if string(old) != "old" || string(now) != "new" {
		t.Errorf("a running pod reads %q, and a new one %q", old, now)
	}
}

func TestTwinFollowsTheDeviceNumber(t *testing.T) {
	r := New(Options{RunDir: t.TempDir()})
	twin := filepath.Join(r.twinDir(), "kfd")
	if err := makeTwin(twin, unix.Mkdev(120, 0)); os.IsPermission(err) {
		t.Skip("making a device node takes root; e2e/kube covers it")
	}
	must(t, makeTwin(twin, unix.Mkdev(121, 0)))
	var stat unix.Stat_t
	must(t, unix.Stat(twin, &stat))
	if unix.Major(stat.Rdev) != 121 || stat.Mode&0o777 != openToAll {
		t.Errorf("major %d, mode %o", unix.Major(stat.Rdev), stat.Mode)
	}
	if must(t, r.removeTwinsBut(nil)); !missing(twin) {
		t.Error("the twin of a node that has gone is still there")
	}
}

func TestHostPath(t *testing.T) {
	for _, test := range []struct{ root, path, want string }{
		{"/", "/usr/lib/a", "/usr/lib/a"}, {"/host/", "/host/usr/lib/a", "/usr/lib/a"}, {"/host", "/hostel/a", "/hostel/a"},
	} {
		if got := (Options{DriverRoot: test.root}).hostPath(test.path); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
