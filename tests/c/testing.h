// What the tests of the C API share. They are C99, as its users' code is.

#ifndef TAPEFLOW_TESTS_C_TESTING_H_
#define TAPEFLOW_TESTS_C_TESTING_H_

#include <stddef.h>

#include "tapeflow/c/device.h"
#include "tapeflow/c_api.h"

extern tapeflow_status* status;
extern tapeflow_context* context;
// A file that a test may write.
extern const char* scratch_path;

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TENSORS(...) ((const tapeflow_tensor* const[]){__VA_ARGS__})
#define INTS(...) \
  ((const int64_t[]){__VA_ARGS__}), COUNT(((int64_t[]){__VA_ARGS__}))
#define DOUBLES(...) \
  ((const double[]){__VA_ARGS__}), COUNT(((double[]){__VA_ARGS__}))

#define CHECK(condition) Check((condition) != 0, #condition, __FILE__, __LINE__)
// For a call that gives a code.
#define CHECK_OK(call) CHECK((call) == TAPEFLOW_OK)
// For any call that is given `status`.
#define CHECK_FAILS(call, code, text) \
  ((void)(call), CHECK(StatusIs(code, text)))
#define CHECK_VALUES(tensor, ...) CHECK(Holds(tensor, DOUBLES(__VA_ARGS__)))

#define VECTOR(...) Vector(DOUBLES(__VA_ARGS__))
#define RUN(name, ...)                                   \
  Keep(tapeflow_run(context, name, TENSORS(__VA_ARGS__), \
                    COUNT(TENSORS(__VA_ARGS__)), status))

void Check(int holds, const char* text, const char* file, int line);
int StatusIs(tapeflow_code code, const char* part_of_message);
int Holds(const tapeflow_tensor* tensor, const double* values, size_t count);

// What these give is deleted when the test ends.
tapeflow_tensor* Keep(tapeflow_tensor* tensor);
tapeflow_list* KeepList(tapeflow_list* list);
tapeflow_device* KeepDevice(tapeflow_device* device);
tapeflow_op* NewOp(const char* name);
tapeflow_tensor* Vector(const double* values, size_t count);
// {{1, 2, 3}, {4, 5, 6}}.
tapeflow_tensor* Matrix(void);
const tapeflow_tensor* Output(const tapeflow_op* op, size_t index);
const tapeflow_tensor* Gradient(tapeflow_tape* tape, const tapeflow_tensor* y,
                                const tapeflow_tensor* x);

// Whether the device's name ends like this.
int IsNamed(const tapeflow_device* device, const char* end);
int IsOn(const tapeflow_tensor* tensor, const char* end);
// Replaces `context`.
void UseContext(int32_t cpu_devices, int32_t async,
                tapeflow_placement placement);

void TestStatus(void);
void TestContext(void);
void TestTensors(void);
void TestVariables(void);
void TestLists(void);
void TestDLPack(void);
void TestFiles(void);
void TestOps(void);
void TestAttributes(void);
void TestInference(void);
void TestEveryOp(void);
void TestTapes(void);
void TestCustomOp(void);
void TestBadCustomOps(void);
void TestFunctions(void);
void TestDeviceOptions(void);
void TestPlacement(void);
void TestAsync(void);
void TestCustomDevice(void);
void TestCustomDeviceVersions(void);
void TestBadCustomDevices(void);
void TestCustomPack(void);

#endif  // TAPEFLOW_TESTS_C_TESTING_H_
