#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/c/testing.h"

tapeflow_status* status;
tapeflow_context* context;
const char* scratch_path;

static int num_checks;
static int num_failures;

static struct Kept {
  tapeflow_tensor* tensor;
  tapeflow_list* list;
  tapeflow_op* op;
  tapeflow_device* device;
} kept[256];
static size_t num_kept;

static struct Kept* NextKept(void) {
  if (num_kept == COUNT(kept)) abort();
  kept[num_kept] = (struct Kept){NULL, NULL, NULL, NULL};
  return &kept[num_kept++];
}

static void DeleteKept(void) {
  for (; num_kept > 0; --num_kept) {
    tapeflow_tensor_delete(kept[num_kept - 1].tensor);
    tapeflow_list_delete(kept[num_kept - 1].list);
    tapeflow_op_delete(kept[num_kept - 1].op);
    tapeflow_device_delete(kept[num_kept - 1].device);
  }
}

void Check(int holds, const char* text, const char* file, int line) {
  ++num_checks;
  if (holds) return;
  ++num_failures;
  printf("%s:%d: failed: %s\n  status %d: %s\n", file, line, text,
         (int)tapeflow_status_code(status), tapeflow_status_message(status));
}

int StatusIs(tapeflow_code code, const char* part_of_message) {
  return tapeflow_status_code(status) == code &&
         strstr(tapeflow_status_message(status), part_of_message) != NULL;
}

int Holds(const tapeflow_tensor* tensor, const double* values, size_t count) {
  double actual[16];
  if (count > COUNT(actual)) abort();
  if (tapeflow_tensor_read(tensor, actual, count * sizeof(double), NULL) !=
      TAPEFLOW_OK)
    return 0;
  for (size_t i = 0; i < count; ++i) {
    const double error = actual[i] - values[i];
    if (!(error * error < 1e-24)) return 0;
  }
  return 1;
}

tapeflow_tensor* Keep(tapeflow_tensor* tensor) {
  return NextKept()->tensor = tensor;
}

tapeflow_list* KeepList(tapeflow_list* list) { return NextKept()->list = list; }

tapeflow_device* KeepDevice(tapeflow_device* device) {
  return NextKept()->device = device;
}

tapeflow_op* NewOp(const char* name) {
  return NextKept()->op = tapeflow_op_new(context, name, status);
}

tapeflow_tensor* Vector(const double* values, size_t count) {
  return Keep(tapeflow_tensor_new(context, TAPEFLOW_FLOAT64,
                                  INTS((int64_t)count), values,
                                  count * sizeof(double), NULL));
}

tapeflow_tensor* Matrix(void) {
  const double values[] = {1, 2, 3, 4, 5, 6};
  return Keep(tapeflow_tensor_new(context, TAPEFLOW_FLOAT64, INTS(2, 3), values,
                                  sizeof(values), NULL));
}

const tapeflow_tensor* Output(const tapeflow_op* op, size_t index) {
  return tapeflow_list_get(KeepList(tapeflow_op_run(op, status)), index, NULL);
}

const tapeflow_tensor* Gradient(tapeflow_tape* tape, const tapeflow_tensor* y,
                                const tapeflow_tensor* x) {
  return tapeflow_list_get(
      KeepList(tapeflow_tape_gradient(tape, &y, NULL, 1, &x, 1, status)), 0,
      NULL);
}

int main(int argc, char** argv) {
  void (*const tests[])(void) = {TestStatus,
                                 TestContext,
                                 TestTensors,
                                 TestVariables,
                                 TestLists,
                                 TestDLPack,
                                 TestFiles,
                                 TestOps,
                                 TestAttributes,
                                 TestInference,
                                 TestEveryOp,
                                 TestTapes,
                                 TestCustomOp,
                                 TestBadCustomOps,
                                 TestFunctions,
                                 TestDeviceOptions,
                                 TestPlacement,
                                 TestAsync,
                                 TestCustomDevice,
                                 TestCustomDeviceVersions,
                                 TestBadCustomDevices,
                                 TestCustomPack};
  if (argc != 2) {
    fprintf(stderr, "usage: %s SCRATCH_FILE\n", argv[0]);
    return 2;
  }
  scratch_path = argv[1];
  status = tapeflow_status_new();
  for (size_t i = 0; i < COUNT(tests); ++i) {
    context = tapeflow_context_new(NULL, status);
    tests[i]();
    // Before its handles, which must be safe.
    tapeflow_context_delete(context);
    DeleteKept();
    remove(scratch_path);
  }
  tapeflow_status_delete(status);
  printf("%d checks, %d failed\n", num_checks, num_failures);
  return num_failures == 0 ? 0 : 1;
}
