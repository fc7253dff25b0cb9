// What the engine's Go needs C for: calls through pointers.
#pragma once
#include "hooks.h"

enum dibs_stream_state {
  STREAM_INVALID, // the driver will say why
  STREAM_CAPTURING,
  STREAM_READY,
};

enum { STREAM_LEGACY = 1, STREAM_PER_THREAD = 2 };

// See ticket.go.
struct dibs_ticket {
  uint64_t block;
  dibs_word stream, context;
};
enum { PUNCHED = 1 };

void *dibs_symbol(void *library, const char *name);
int dibs_forward(struct dibs_call *call);
int dibs_invoke(void *function, dibs_word context, dibs_word a, dibs_word b, dibs_word c, dibs_word d, dibs_word e);
int dibs_invoke_plain(void *function, dibs_word a, dibs_word b, dibs_word c, dibs_word d, dibs_word e);
