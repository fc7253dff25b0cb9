package amd

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// sysfs reads the kernel's files under a root, which is "/" outside tests.
type sysfs string

// properties is a KFD file of "name number" lines.
type properties map[string]uint64

func (sys sysfs) path(name string) string { return strings.TrimSuffix(string(sys), "/") + name }

// read takes one read call, as sysfs files fit in a page. os.ReadFile would take several, and
// register the file with the poller; every job's start pays for some tens of these.
func (sys sysfs) read(name string) (string, error) {
	fd, err := unix.Open(sys.path(name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(fd)
	var page [4096]byte
	n, err := unix.Read(fd, page[:])
	if err != nil {
		return "", &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return strings.TrimSpace(string(page[:n])), nil
}

// text reads an optional file.
func (sys sysfs) text(name string) string {
	text, _ := sys.read(name)
	return text
}

// number reads an optional file that holds one number.
func (sys sysfs) number(name string) (uint64, bool) {
	value, err := strconv.ParseUint(sys.text(name), 10, 64)
	return value, err == nil
}

func (sys sysfs) exists(name string) bool { return unix.Access(sys.path(name), unix.F_OK) == nil }

func (sys sysfs) properties(name string) (properties, error) {
	text, err := sys.read(name)
	if err != nil {
		return nil, err
	}
	props := parseProperties(text)
	if len(props) == 0 {
		return nil, &fs.PathError{Op: "read", Path: name, Err: errors.New("no properties in it")}
	}
	return props, nil
}

func parseProperties(text string) properties {
	props := make(properties, strings.Count(text, "\n")+1)
	for line := range strings.Lines(text) {
		name, number, _ := strings.Cut(line, " ")
		if value, err := strconv.ParseUint(strings.TrimSpace(number), 10, 64); err == nil {
			props[name] = value
		}
	}
	return props
}

func (sys sysfs) names(dir string) ([]string, error) {
	entries, err := os.ReadDir(sys.path(dir))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// numbers lists a folder's entries that are numbers, in numeric order.
func (sys sysfs) numbers(dir string) ([]int, error) {
	names, err := sys.names(dir)
	var numbers []int
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}
