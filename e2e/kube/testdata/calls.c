// Prints which of some harmless system calls a seccomp filter refuses.
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static void try(const char *name, long number) {
	if (syscall(number, 0, 0, 0, 0, 0, 0) < 0 && errno == EPERM) printf("%s ", name);
}

int main(void) {
	try("get_mempolicy", SYS_get_mempolicy);
	try("set_mempolicy", SYS_set_mempolicy);
	try("mbind", SYS_mbind);
	try("unshare", SYS_unshare);
	return 0;
}
