#include "tapeflow/c/custom_device.h"

#include <stdlib.h>
#include <string.h>

#include "tests/c/testing.h"

// A device whose data is a tensor of another, and which counts what it sees.
typedef struct Log {
  const tapeflow_device* under;
  int live_data;
  int num_squares;
  int64_t concat_axis;
  int times_deleted;
  enum { kSound, kFails, kGivesNothing, kChangesType } fault;
} Log;

static void* CopyIn(void* user_data, const tapeflow_tensor* tensor,
                    tapeflow_status* result) {
  ++((Log*)user_data)->live_data;
  return tapeflow_tensor_share(tensor, result);
}

static tapeflow_tensor* CopyOut(void* user_data,
                                const tapeflow_custom_tensor* tensor,
                                tapeflow_status* result) {
  (void)user_data;
  return tapeflow_tensor_share(tensor->data, result);
}

static void Execute(void* user_data, const tapeflow_op* op,
                    const tapeflow_custom_tensor* inputs, size_t num_inputs,
                    tapeflow_custom_tensor* outputs, size_t num_outputs,
                    tapeflow_status* result) {
  Log* log = user_data;
  const tapeflow_tensor* beneath[8];
  if (num_inputs > COUNT(beneath)) abort();
  if (log->fault == kGivesNothing) return;
  if (strcmp(tapeflow_op_name(op), "Square") == 0) ++log->num_squares;
  if (strcmp(tapeflow_op_name(op), "Concat") == 0)
    tapeflow_op_get_int(op, "axis", &log->concat_axis, NULL);
  for (size_t i = 0; i < num_inputs; ++i) beneath[i] = inputs[i].data;
  tapeflow_list* list =
      tapeflow_op_run_on(op, log->under, beneath, num_inputs, result);
  for (size_t i = 0; list != NULL && i < num_outputs; ++i)
    outputs[i].data = CopyIn(log, tapeflow_list_get(list, i, NULL), result);
  tapeflow_list_delete(list);
  if (log->fault == kFails)
    tapeflow_status_set(result, TAPEFLOW_UNAVAILABLE, "unplugged");
  if (log->fault == kChangesType) outputs[0].type.dtype = TAPEFLOW_INT32;
}

static void DeleteData(void* user_data, void* data) {
  --((Log*)user_data)->live_data;
  tapeflow_tensor_delete(data);
}

static void DeleteDevice(void* user_data) {
  Log* log = user_data;
  CHECK(log->live_data == 0);
  ++log->times_deleted;
}

static const tapeflow_device* Backing(void* user_data,
                                      const tapeflow_custom_tensor* tensor,
                                      tapeflow_status* result) {
  (void)tensor, (void)result;
  return ((Log*)user_data)->under;
}

static tapeflow_custom_device Hooks(Log* log) {
  return (tapeflow_custom_device){.struct_size = sizeof(tapeflow_custom_device),
                                  .user_data = log,
                                  .copy_in = CopyIn,
                                  .copy_out = CopyOut,
                                  .execute = Execute,
                                  .delete_data = DeleteData,
                                  .delete_device = DeleteDevice,
                                  .backing_device = Backing};
}

static const tapeflow_device* Add(const tapeflow_custom_device* hooks) {
  return KeepDevice(
      tapeflow_context_add_custom_device(context, "LOG:0", hooks, status));
}

static void SquareBody(void* user_data, const tapeflow_list* inputs,
                       tapeflow_list* outputs, tapeflow_status* result) {
  (void)user_data;
  tapeflow_list_append(
      outputs, NULL, RUN("Square", tapeflow_list_get(inputs, 0, NULL)), result);
}

static void CheckLoggingDevice(Log* log, int32_t async) {
  UseContext(2, async, TAPEFLOW_PLACEMENT_SILENT);
  log->under = KeepDevice(tapeflow_context_device(context, 1, status));
  const tapeflow_custom_device hooks = Hooks(log);
  const tapeflow_device* device = Add(&hooks);
  CHECK(IsNamed(KeepDevice(tapeflow_context_device(context, 2, status)),
                "LOG:0"));

  tapeflow_tensor* x =
      Keep(tapeflow_tensor_copy_to(VECTOR(1, 2), device, status));
  tapeflow_tape* tape = tapeflow_tape_new(0, status);
  CHECK_OK(tapeflow_tape_watch(tape, x, status));
  const tapeflow_tensor* y = RUN("Square", x);
  CHECK_VALUES(Gradient(tape, y, x), 2, 4);
  tapeflow_tape_delete(tape);
  CHECK(IsOn(y, "LOG:0"));
  CHECK(
      IsNamed(KeepDevice(tapeflow_tensor_backing_device(y, status)), "CPU:1"));

  const tapeflow_tensor* v = Keep(tapeflow_variable_new(y, status));
  tapeflow_function* square =
      tapeflow_function_trace(context, SquareBody, NULL, status);
  const tapeflow_list* squared =
      KeepList(tapeflow_function_call(square, &v, 1, status));
  tapeflow_function_delete(square);
  CHECK_OK(
      tapeflow_variable_assign(v, tapeflow_list_get(squared, 0, NULL), status));
  CHECK_VALUES(v, 1, 16);

  tapeflow_op* concat = NewOp("Concat");
  CHECK_OK(tapeflow_op_add_input(concat, Matrix(), status));
  CHECK_OK(tapeflow_op_add_input(concat, Matrix(), status));
  CHECK_OK(tapeflow_op_set_int(concat, "axis", 1, status));
  CHECK_OK(tapeflow_op_set_device(concat, device, status));
  Output(concat, 0);
  CHECK_OK(tapeflow_context_synchronize(context, status));
  CHECK(log->num_squares == 2 && log->concat_axis == 1);
}

// Each Log is static, since it must outlast the tensors that a test keeps.
void TestCustomDevice(void) {
  static Log logs[2];
  CheckLoggingDevice(&logs[0], 0);
  CheckLoggingDevice(&logs[1], 1);
}

// Version 1, as programs were built against it. This must never change.
typedef void (*AnyHook)(void);
typedef struct Version1 {
  size_t struct_size;
  void* user_data;
  AnyHook copy_in, copy_out, execute, delete_data, delete_device,
      backing_device;
  int32_t num_components;
  AnyHook pack, unpack;
} Version1;

#define SAME_PLACE(member) \
  (offsetof(Version1, member) == offsetof(tapeflow_custom_device, member))

void TestCustomDeviceVersions(void) {
  CHECK(SAME_PLACE(user_data) && SAME_PLACE(copy_in) && SAME_PLACE(copy_out) &&
        SAME_PLACE(execute) && SAME_PLACE(delete_data) &&
        SAME_PLACE(delete_device) && SAME_PLACE(backing_device) &&
        SAME_PLACE(num_components) && SAME_PLACE(pack) && SAME_PLACE(unpack));
  CHECK(sizeof(tapeflow_custom_tensor) == sizeof(struct {
          int32_t dtype, rank;
          int64_t shape[16];
          void* data;
        }));

  // On the heap, where a sanitizer sees a read past its end.
  Log log = {0};
  Version1* old = malloc(sizeof(Version1));
  if (old == NULL) abort();
  *old = (Version1){.user_data = &log,
                    .copy_in = (AnyHook)CopyIn,
                    .copy_out = (AnyHook)CopyOut,
                    .execute = (AnyHook)Execute,
                    .delete_data = (AnyHook)DeleteData,
                    .delete_device = (AnyHook)DeleteDevice};
  old->struct_size = sizeof(Version1) - 1;
  CHECK_FAILS(Add((void*)old), TAPEFLOW_INVALID_ARGUMENT, "struct_size");
  old->struct_size = sizeof(tapeflow_custom_device) + 1;
  CHECK_FAILS(Add((void*)old), TAPEFLOW_INVALID_ARGUMENT, "struct_size");
  old->struct_size = sizeof(Version1);
  tapeflow_context* mine = tapeflow_context_new(NULL, status);
  tapeflow_device* device =
      tapeflow_context_add_custom_device(mine, "OLD:0", (void*)old, status);
  free(old);
  tapeflow_tensor* x = tapeflow_tensor_copy_to(VECTOR(3), device, status);
  tapeflow_device_delete(device);
  tapeflow_context_delete(mine);
  tapeflow_tensor* y = tapeflow_run(context, "Square", TENSORS(x), 1, status);
  tapeflow_tensor_delete(x);
  CHECK_VALUES(y, 9);
  CHECK(log.num_squares == 1 && log.live_data == 1 && log.times_deleted == 0);
  tapeflow_tensor_delete(y);
  CHECK(log.times_deleted == 1);
}

void TestBadCustomDevices(void) {
  static Log log;
  tapeflow_custom_device hooks = Hooks(&log);
  hooks.execute = NULL;
  CHECK_FAILS(Add(&hooks), TAPEFLOW_INVALID_ARGUMENT, "execute");
  CHECK_FAILS(Add(NULL), TAPEFLOW_INVALID_ARGUMENT, "NULL for hooks");
  hooks = Hooks(&log);
  const tapeflow_tensor* x =
      Keep(tapeflow_tensor_copy_to(VECTOR(1), Add(&hooks), status));
  CHECK_FAILS(Add(&hooks), TAPEFLOW_ALREADY_EXISTS, "LOG:0");
  CHECK(log.times_deleted == 0);

  log.fault = kFails;
  CHECK_FAILS(RUN("Sin", x), TAPEFLOW_UNAVAILABLE, "Sin on LOG:0: unplugged");
  log.fault = kGivesNothing;
  CHECK_FAILS(RUN("Sin", x), TAPEFLOW_INVALID_ARGUMENT, "no data");
  log.fault = kChangesType;
  CHECK_FAILS(RUN("Sin", x), TAPEFLOW_INVALID_ARGUMENT, "int32");
  CHECK(log.live_data == 1);
  CHECK_FAILS(tapeflow_tensor_backing_device(x, status),
              TAPEFLOW_INVALID_ARGUMENT, "gave NULL");
  CHECK_FAILS(tapeflow_op_run_on(NewOp("Sin"), NULL, &x, 1, status),
              TAPEFLOW_INVALID_ARGUMENT, "execute hook");
}

static void* PackOne(void* user_data, const tapeflow_list* components,
                     tapeflow_status* result) {
  return CopyIn(user_data, tapeflow_list_get(components, 0, NULL), result);
}

static void UnpackOne(void* user_data, const tapeflow_custom_tensor* tensor,
                      tapeflow_list* components, tapeflow_status* result) {
  (void)user_data;
  tapeflow_list_append(components, NULL, tensor->data, result);
}

void TestCustomPack(void) {
  static Log log;
  tapeflow_custom_device hooks = Hooks(&log);
  hooks.num_components = 1;
  hooks.pack = PackOne;
  hooks.unpack = UnpackOne;
  const tapeflow_device* device = Add(&hooks);
  tapeflow_tensor* x = VECTOR(3);
  tapeflow_tape* tape = tapeflow_tape_new(0, status);
  CHECK_OK(tapeflow_tape_watch(tape, x, status));
  const tapeflow_tensor* y =
      RUN("Square", Keep(tapeflow_pack(TENSORS(x), 1, device, status)));
  const tapeflow_tensor* part =
      tapeflow_list_get(KeepList(tapeflow_unpack(y, device, status)), 0, NULL);
  CHECK_VALUES(part, 9);
  CHECK_VALUES(Gradient(tape, part, x), 6);
  tapeflow_tape_delete(tape);
  CHECK_FAILS(tapeflow_pack(TENSORS(x, x), 2, device, status),
              TAPEFLOW_INVALID_ARGUMENT, "got 2 tensors");
}
