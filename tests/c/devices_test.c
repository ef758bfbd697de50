#include <string.h>

#include "tests/c/testing.h"

int IsNamed(const tapeflow_device* device, const char* end) {
  const char* name = tapeflow_device_name(device);
  return name != NULL && strlen(name) >= strlen(end) &&
         strcmp(name + strlen(name) - strlen(end), end) == 0;
}

int IsOn(const tapeflow_tensor* tensor, const char* end) {
  tapeflow_device* device = tapeflow_tensor_device(tensor, NULL);
  const int is_on = IsNamed(device, end);
  tapeflow_device_delete(device);
  return is_on;
}

void UseContext(int32_t cpu_devices, int32_t async,
                tapeflow_placement placement) {
  tapeflow_context_options* options = tapeflow_context_options_new(status);
  CHECK_OK(
      tapeflow_context_options_set_cpu_devices(options, cpu_devices, status));
  CHECK_OK(tapeflow_context_options_set_async(options, async, status));
  CHECK_OK(tapeflow_context_options_set_max_ops_in_flight(options, 2, status));
  CHECK_OK(tapeflow_context_options_set_placement(options, placement, status));
  tapeflow_context_delete(context);
  context = tapeflow_context_new(options, status);
  tapeflow_context_options_delete(options);
}

void TestDeviceOptions(void) {
  tapeflow_context_options* options = tapeflow_context_options_new(status);
  CHECK_FAILS(tapeflow_context_options_set_cpu_devices(options, 1025, status),
              TAPEFLOW_INVALID_ARGUMENT, "from 1 to 1024, got 1025");
  CHECK_FAILS(
      tapeflow_context_options_set_max_ops_in_flight(options, 0, status),
      TAPEFLOW_INVALID_ARGUMENT, "got 0");
  CHECK_FAILS(tapeflow_context_options_set_placement(options, 3, status),
              TAPEFLOW_INVALID_ARGUMENT, "got 3");
  CHECK_FAILS(tapeflow_context_options_set_async(NULL, 1, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for options");
  CHECK_FAILS(tapeflow_context_options_set_timeout(options, -1, status),
              TAPEFLOW_INVALID_ARGUMENT, "the timeout");
  CHECK_FAILS(tapeflow_context_options_set_target(options, NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for target");
  CHECK_OK(
      tapeflow_context_options_set_credentials(options, NULL, NULL, status));
  CHECK_OK(tapeflow_context_options_set_target(options, "", status));
  CHECK_FAILS(tapeflow_context_new(options, status), TAPEFLOW_INVALID_ARGUMENT,
              "host:port");
  tapeflow_context_options_delete(options);

  CHECK(tapeflow_context_num_devices(context) == 1);
  CHECK(IsOn(VECTOR(1), "/job:localhost/replica:0/task:0/device:CPU:0"));
  CHECK_OK(tapeflow_context_synchronize(context, status));
  UseContext(3, 0, TAPEFLOW_PLACEMENT_SILENT);
  CHECK(tapeflow_context_num_devices(context) == 3);
  CHECK(IsNamed(KeepDevice(tapeflow_context_device(context, 2, status)),
                "CPU:2"));
  CHECK_FAILS(tapeflow_context_device(context, 3, status),
              TAPEFLOW_OUT_OF_RANGE, "below 3");
  CHECK_FAILS(tapeflow_context_find_device(context, "CPU:3", status),
              TAPEFLOW_NOT_FOUND, "CPU:2");
  CHECK(tapeflow_context_num_devices(NULL) == 0);
  CHECK(tapeflow_device_name(NULL) == NULL);
}

void TestPlacement(void) {
  UseContext(2, 0, TAPEFLOW_PLACEMENT_EXPLICIT);
  const tapeflow_device* second =
      KeepDevice(tapeflow_context_find_device(context, "CPU:1", status));
  tapeflow_tensor* x = VECTOR(1, 2);
  tapeflow_tape* tape = tapeflow_tape_new(1, status);
  CHECK_OK(tapeflow_tape_watch(tape, x, status));
  const tapeflow_tensor* there =
      Keep(tapeflow_tensor_copy_to(x, second, status));
  CHECK(IsOn(RUN("Mean", there), "CPU:1"));
  CHECK(IsNamed(KeepDevice(tapeflow_tensor_backing_device(there, status)),
                "CPU:1"));
  CHECK_FAILS(RUN("Add", x, there), TAPEFLOW_FAILED_PRECONDITION, "explicit");

  tapeflow_op* mul = NewOp("Mul");
  CHECK_OK(tapeflow_op_add_input(mul, x, status));
  CHECK_OK(tapeflow_op_add_input(mul, there, status));
  CHECK_OK(tapeflow_op_set_device(mul, second, status));
  const tapeflow_tensor* y = Output(mul, 0);
  CHECK(IsOn(y, "CPU:1"));
  const tapeflow_tensor* dx = Gradient(tape, y, x);
  CHECK_VALUES(dx, 2, 4);
  CHECK(IsOn(dx, "CPU:0"));
  tapeflow_tape_delete(tape);
  CHECK_OK(tapeflow_op_set_device(mul, NULL, status));
  CHECK_FAILS(tapeflow_op_run(mul, status), TAPEFLOW_FAILED_PRECONDITION,
              "explicit");

  tapeflow_op* zeros = NewOp("Zeros");
  CHECK_OK(tapeflow_op_set_ints(zeros, "shape", INTS(2), status));
  CHECK_FAILS(RUN("Add", Output(zeros, 0), RUN("Mean", there)),
              TAPEFLOW_FAILED_PRECONDITION, "explicit");
  CHECK_OK(tapeflow_op_set_device(zeros, second, status));
  CHECK(IsOn(Output(zeros, 0), "CPU:1"));
  CHECK_FAILS(tapeflow_op_set_device(NewOp("Assign"), second, status),
              TAPEFLOW_INVALID_ARGUMENT, "where its variable is");
  CHECK_FAILS(tapeflow_tensor_copy_to(x, NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for device");
  CHECK_FAILS(tapeflow_unpack(x, second, status), TAPEFLOW_INVALID_ARGUMENT,
              "no components");
}

void TestAsync(void) {
  UseContext(1, 1, TAPEFLOW_PLACEMENT_SILENT);
  const tapeflow_tensor* v = Keep(tapeflow_variable_new(VECTOR(1), status));
  CHECK_OK(tapeflow_variable_assign(v, RUN("Add", v, v), status));
  CHECK_FAILS(RUN("Add", VECTOR(1, 2), VECTOR(1, 2, 3)),
              TAPEFLOW_INVALID_ARGUMENT, "Add");

  const int64_t five = 5;
  const tapeflow_tensor* index = Keep(tapeflow_tensor_new(
      context, TAPEFLOW_INT64, INTS(1), &five, sizeof(five), status));
  const tapeflow_tensor* bad = RUN("Gather", v, index);
  CHECK(bad != NULL);
  CHECK_OK(tapeflow_variable_assign(v, VECTOR(9), status));
  CHECK_FAILS(tapeflow_context_synchronize(context, status),
              TAPEFLOW_OUT_OF_RANGE, "Gather");
  CHECK_OK(tapeflow_context_clear_error(context, status));
  CHECK_OK(tapeflow_context_synchronize(context, status));
  CHECK_VALUES(v, 2);
  double value;
  CHECK_FAILS(tapeflow_tensor_read(bad, &value, sizeof(value), status),
              TAPEFLOW_OUT_OF_RANGE, "Gather");
}
