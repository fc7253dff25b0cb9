// Stands in front of NVML under its own SONAME, and shows a job a GPU the size of its budget. It
// needs the real library as REAL_NAME, so the loader finds every other function there.
#define _GNU_SOURCE
#include "account.h"
#include <dlfcn.h>
#include <stdlib.h>

#define EXPORT __attribute__((visibility("default")))

// These moved in glibc 2.34. Asking for their first versions lets NVML still load in older images.
#ifdef __x86_64__
#define FIRST_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5")
#else
#define FIRST_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.17")
#endif
FIRST_VERSION(dlopen);
FIRST_VERSION(dlsym);
FIRST_VERSION(dlclose);

enum { FUNCTION_NOT_FOUND = 13, UUID_SIZE = 96 };

struct memory {
	uint64_t total, free, used;
};

struct memory_v2 {
	unsigned version;
	uint64_t total, reserved, free, used;
};

// dibs itself exports this. It places jobs, so it must see the cards as they are.
extern const char dibs_reads_real_gpus __attribute__((weak, visibility("default")));

static void *real(const char *name) {
	void *library = dlopen(REAL_NAME, RTLD_LAZY | RTLD_NOLOAD);
	if (!library) return NULL;
	void *function = dlsym(library, name);
	dlclose(library); // it stays, since we need it
	return function;
}

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

// Rewrites total and free, and gives the job's own use. False if they are to stay as they are.
static bool shrink(void *device, uint64_t *total, uint64_t *free, uint64_t *used) {
	const char *paths = getenv("DIBS_BUDGET");
	if (!paths || &dibs_reads_real_gpus) return false;
	int (*get_uuid)(void *, char *, unsigned) = real("nvmlDeviceGetUUID");
	char uuid[UUID_SIZE];
	struct balance balance;
	if (!get_uuid || get_uuid(device, uuid, sizeof uuid) || !read_balance(paths, uuid, &balance)) return false;
	*total = least(*total, balance.limit);
	*free = least(least(*free, balance.room), *total);
	*used = least(balance.used, *total - *free);
	return true;
}

// What is neither free nor the job's (a neighbour has it) is reserved; the first version has to
// call it used.
EXPORT int nvmlDeviceGetMemoryInfo(void *device, struct memory *m) {
	int (*call)(void *, struct memory *) = real(__func__);
	int status = call ? call(device, m) : FUNCTION_NOT_FOUND;
	if (!status && shrink(device, &m->total, &m->free, &m->used)) m->used = m->total - m->free;
	return status;
}

EXPORT int nvmlDeviceGetMemoryInfo_v2(void *device, struct memory_v2 *m) {
	int (*call)(void *, struct memory_v2 *) = real(__func__);
	int status = call ? call(device, m) : FUNCTION_NOT_FOUND;
	if (!status && shrink(device, &m->total, &m->free, &m->used)) m->reserved = m->total - m->free - m->used;
	return status;
}
