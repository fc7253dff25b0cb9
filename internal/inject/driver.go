package inject

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// findDriver searches as the loader does: the folders in first, the configured ones, then the
// system's. It passes over the toolkit's stubs, libraries for other processors, and the shims of a
// job around this one.
func findDriver(soname, first string) (string, bool) {
	triplet := map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}[runtime.GOARCH]
	dirs := append(filepath.SplitList(first), configuredDirs("/etc/ld.so.conf", 0)...)
	dirs = append(dirs, "/usr/lib/"+triplet, "/usr/lib64", "/usr/lib", "/run/opengl-driver/lib")
	for _, dir := range dirs {
		path, err := filepath.Abs(filepath.Join(dir, soname))
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil || strings.Contains(path, "/stubs/") || strings.Contains(path, "/lib/gpudibs/") || strings.HasPrefix(path, containerRoot+"/lib/") {
			continue
		}
		if file, err := elf.Open(path); err == nil {
			file.Close()
			if isNative(file) {
				return path, true
			}
		}
	}
	return "", false
}

func isNative(file *elf.File) bool {
	return file.Machine == map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
}

// configuredDirs lists the folders in one of ldconfig's files.
func configuredDirs(path string, depth int) (dirs []string) {
	data, err := os.ReadFile(path)
	if err != nil || depth > 4 {
		return nil
	}
	for line := range strings.Lines(string(data)) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 || words[0] != "include" {
			dirs = append(dirs, words...)
			continue
		}
		for _, pattern := range words[1:] {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join(filepath.Dir(path), pattern)
			}
			files, _ := filepath.Glob(pattern) // a bad pattern matches nothing for ldconfig either
			for _, file := range files {
				dirs = append(dirs, configuredDirs(file, depth+1)...)
			}
		}
	}
	return dirs
}
