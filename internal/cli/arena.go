//go:build cgo

package cli

/*
#include <malloc.h>
#include <string.h>

#ifdef __GLIBC__
// glibc would map a heap for each of Go's threads, which is a fiftieth of a job's start-up time, and
// those threads start before any Go code runs. Other commands keep theirs: ptx compiles on many threads.
__attribute__((constructor)) static void one_arena(int argc, char **argv) {
	if (argc > 1 && !strcmp(argv[1], "run")) mallopt(M_ARENA_MAX, 1);
}
#endif
*/
import "C"
