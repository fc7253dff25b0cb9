#pragma once
#include <stdbool.h>
#include <stdint.h>

// One GPU in a job's account. With jobs inside jobs, limit and room are the least of them all.
struct balance {
	uint64_t limit, used, room;
};

// Reads the accounts in paths, which is the value of DIBS_BUDGET. False if none can be read.
bool read_balance(const char *paths, const char *uuid, struct balance *out);
