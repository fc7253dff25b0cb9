// Opens PLUGIN locally, as Python opens an extension.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
	dlopen(getenv("PLUGIN"), RTLD_NOW | RTLD_LOCAL);
	fprintf(stderr, "%s\n", dlerror());
	return 1;
}
