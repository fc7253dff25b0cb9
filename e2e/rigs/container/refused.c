// Prints those of some system calls that a seccomp filter refuses. Each is given arguments that the
// kernel rejects before it asks for any privilege, so EPERM can only be the filter's answer, and a
// call that gets through does nothing.
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TRY(name) if (syscall(SYS_##name, -1L, -1L, -1L, -1L, -1L, -1L) < 0 && errno == EPERM) puts(#name)

int main(void) {
	TRY(get_mempolicy);
	TRY(set_mempolicy);
	TRY(mbind);
	TRY(keyctl);
	TRY(bpf);
	TRY(mount);
	TRY(move_pages);
}
