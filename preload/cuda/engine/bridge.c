#include "bridge.h"

#include <dlfcn.h>

#include "_cgo_export.h"

static int (*is_capturing)(dibs_word stream, int *status);
static int (*stream_id)(dibs_word stream, uint64_t *id);
static int (*current_context)(dibs_word *context);
static int (*push_context)(dibs_word context);
static int (*pop_context)(dibs_word *context);
static int (*exchange_capture_mode)(int *mode);

void *dibs_symbol(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  if (!symbol)
    dlerror();
  return symbol;
}

void dibs_start(struct dibs_link *link) {
  is_capturing = dibs_symbol(link->driver, "cuStreamIsCapturing");
  stream_id = dibs_symbol(link->driver, "cuStreamGetId");
  current_context = dibs_symbol(link->driver, "cuCtxGetCurrent");
  push_context = dibs_symbol(link->driver, "cuCtxPushCurrent_v2");
  pop_context = dibs_symbol(link->driver, "cuCtxPopCurrent_v2");
  exchange_capture_mode = dibs_symbol(link->driver, "cuThreadExchangeStreamCaptureMode");
  engineStart(link);
}

void dibs_stop(void) { engineStop(); }

static void name_stream(struct dibs_call *call) {
  call->stream = call->args[call->stream_arg];
  if (!call->stream)
    call->stream = call->per_thread ? STREAM_PER_THREAD : STREAM_LEGACY;
  if (call->stream <= STREAM_PER_THREAD)
    current_context(&call->context);
}

// Asking here saves crossing back from Go for each question.
static void ask_about_stream(struct dibs_call *call) {
  int capturing = 0;
  if (is_capturing(call->stream, &capturing))
    call->stream_state = STREAM_INVALID;
  else if (capturing) // asking for the id now could break the capture
    call->stream_state = STREAM_CAPTURING;
  else if (!stream_id || !stream_id(call->stream, &call->stream_id))
    call->stream_state = STREAM_READY;
}

// If the ticket is reissued meanwhile, it is for another block, and the exchange fails.
static int punch(struct dibs_ticket *ticket, const struct dibs_call *call) {
  uint64_t block = call->args[0];
  return ticket && block && !(block & PUNCHED) && __atomic_load_n(&ticket->block, __ATOMIC_ACQUIRE) == block &&
         ticket->stream == call->stream && ticket->context == call->context &&
         __atomic_compare_exchange_n(&ticket->block, &block, block + PUNCHED, 0, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
}

int dibs_enter(struct dibs_call *call) {
  // Go's runtime uses the same model, which saves a call here.
  static __thread struct {
    int inside;
    struct dibs_ticket *ticket;
  } thread __attribute__((tls_model("initial-exec")));
  // The driver may call a profiler or the runtime, which may call a hook, while we hold locks.
  if (thread.inside)
    return call->op == OP_RETRY ? DIBS_OUT_OF_MEMORY : dibs_forward(call);
  if (call->stream_arg >= 0) {
    name_stream(call);
    if (call->op == OP_FREE_ASYNC && punch(thread.ticket, call))
      return 0;
    ask_about_stream(call);
  }
  thread.inside = 1;
  int result = engineCall(call);
  thread.inside = 0;
  thread.ticket = call->ticket;
  return result;
}

int dibs_forward(struct dibs_call *call) {
  dibs_word *a = call->args;
  return call->real(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
}

int dibs_invoke_plain(void *function, dibs_word a, dibs_word b, dibs_word c, dibs_word d, dibs_word e) {
  return ((dibs_function)function)(a, b, c, d, e, 0, 0, 0, 0, 0, 0);
}

// Makes a call of our own, in the given context if any. In the default capture mode, many calls would
// break a capture that any other thread has open.
int dibs_invoke(void *function, dibs_word context, dibs_word a, dibs_word b, dibs_word c, dibs_word d, dibs_word e) {
  int mode = 2; // relaxed
  dibs_word current = 0;
  int switched = context && (current_context(&current) || current != context);
  int result = switched ? push_context(context) : 0;
  if (result)
    return result;
  int relaxed = !exchange_capture_mode(&mode);
  result = dibs_invoke_plain(function, a, b, c, d, e);
  if (relaxed)
    exchange_capture_mode(&mode);
  if (switched)
    pop_context(&current);
  return result;
}
