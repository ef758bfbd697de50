#include <stdio.h>
#include <string.h>

#include "tests/c/testing.h"

void TestTapes(void) {
  tapeflow_tape* outer = tapeflow_tape_new(1, status);
  tapeflow_tape* inner = tapeflow_tape_new(0, status);
  tapeflow_tensor* x = Keep(tapeflow_variable_new(VECTOR(2, 3), status));
  CHECK_OK(tapeflow_tape_watch(outer, x, status));
  CHECK_OK(tapeflow_tape_watch(inner, x, status));
  const tapeflow_tensor* cube = RUN("Mul", x, RUN("Square", x));
  const tapeflow_tensor* slope = Gradient(inner, cube, x);
  CHECK_VALUES(slope, 12, 27);
  CHECK_FAILS(Gradient(inner, cube, x), TAPEFLOW_FAILED_PRECONDITION,
              "persistent");
  CHECK_VALUES(Gradient(outer, slope, x), 12, 18);
  const tapeflow_list* weighted = KeepList(tapeflow_tape_gradient(
      outer, TENSORS(slope, cube), TENSORS(VECTOR(10, 0), NULL), 2, TENSORS(x),
      1, status));
  CHECK_VALUES(tapeflow_list_get(weighted, 0, status), 132, 27);

  CHECK_FAILS(tapeflow_tape_watch(outer, RUN("IsNan", x), status),
              TAPEFLOW_INVALID_ARGUMENT, "bool");
  CHECK_FAILS(tapeflow_tape_watch(NULL, x, status), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for tape");
  CHECK_FAILS(Gradient(outer, NULL, x), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for targets[0]");
  tapeflow_tape_delete(outer);
  tapeflow_tape_delete(inner);
  CHECK_VALUES(RUN("Neg", cube), -8, -27);
}

// ScaledSquares gives scale * Σ x², of rank 0.
static void ScalarShape(void* user_data, const tapeflow_op* op,
                        const tapeflow_type* inputs, tapeflow_type* outputs,
                        tapeflow_status* result) {
  (void)user_data;
  (void)op;
  if (inputs[0].dtype != TAPEFLOW_FLOAT64)
    tapeflow_status_set(result, TAPEFLOW_UNIMPLEMENTED, "needs float64");
  outputs[0].dtype = TAPEFLOW_FLOAT64;
  outputs[0].rank = 0;
}

static void ScaledSquares(void* num_calls, const tapeflow_op* op,
                          const tapeflow_buffer* inputs,
                          const tapeflow_buffer* outputs,
                          tapeflow_status* result) {
  const double* x = inputs[0].data;
  double* y = outputs[0].data;
  double scale;
  ++*(int*)num_calls;
  if (tapeflow_op_get_double(op, "scale", &scale, result) != TAPEFLOW_OK)
    return;
  for (size_t i = 0; i < inputs[0].num_elements; ++i) *y += scale * x[i] * x[i];
}

static void ScaledSquaresGradient(void* user_data, const tapeflow_op* op,
                                  const tapeflow_list* outputs,
                                  const tapeflow_list* dy, tapeflow_list* dx,
                                  tapeflow_status* result) {
  double scale;
  (void)user_data;
  CHECK_VALUES(tapeflow_list_get(outputs, 0, result), 15);
  CHECK_OK(tapeflow_op_get_double(op, "scale", &scale, result));
  const tapeflow_tensor* slope =
      RUN("Mul", tapeflow_op_input(op, 0, result), VECTOR(2 * scale));
  tapeflow_list_append(
      dx, NULL, RUN("Mul", slope, tapeflow_list_get(dy, 0, result)), result);
}

void TestCustomOp(void) {
  static int num_calls;
  const tapeflow_op_definition definition = {
      .struct_size = sizeof(definition),
      .name = "ScaledSquares",
      .num_inputs = 1,
      .num_outputs = 1,
      .attributes = (const char* const[]){"scale"},
      .num_attributes = 1,
      .shape = ScalarShape,
      .kernel = ScaledSquares,
      .user_data = &num_calls};
  CHECK_OK(tapeflow_register_op(&definition, status));
  CHECK_FAILS(tapeflow_register_op(&definition, status),
              TAPEFLOW_ALREADY_EXISTS, "ScaledSquares");

  tapeflow_tape* outer = tapeflow_tape_new(1, status);
  tapeflow_tensor* x = VECTOR(1, 2);
  tapeflow_tape_watch(outer, x, status);
  tapeflow_tape* inner = tapeflow_tape_new(1, status);
  tapeflow_tape_watch(inner, x, status);
  CHECK_OK(tapeflow_register_gradient("ScaledSquares", ScaledSquaresGradient,
                                      NULL, status));
  tapeflow_op* op = NewOp("ScaledSquares");
  tapeflow_op_add_input(op, x, status);
  CHECK_OK(tapeflow_op_set_double(op, "scale", 3, status));
  const tapeflow_tensor* y = Output(op, 0);
  CHECK_VALUES(y, 15);
  const tapeflow_tensor* slope = Gradient(inner, y, x);
  CHECK_VALUES(slope, 6, 12);
  CHECK_VALUES(Gradient(outer, slope, x), 6, 6);
  tapeflow_tape_delete(inner);
  tapeflow_tape_delete(outer);

  tapeflow_type in = {TAPEFLOW_FLOAT64, 1, {TAPEFLOW_UNKNOWN}};
  tapeflow_type out;
  size_t count = 1;
  CHECK(tapeflow_op_infer(op, &in, 1, &out, &count, status) == TAPEFLOW_OK &&
        out.rank == 0);
  CHECK(num_calls == 1);
  in = (tapeflow_type){TAPEFLOW_FLOAT32, 0, {0}};
  CHECK_FAILS(tapeflow_op_infer(op, &in, 1, &out, &count, status),
              TAPEFLOW_UNIMPLEMENTED, "ScaledSquares: needs float64");
  CHECK_OK(tapeflow_op_set_int(op, "scale", 3, status));
  CHECK_FAILS(Output(op, 0), TAPEFLOW_INVALID_ARGUMENT,
              "is an int, and was read as a double");
}

static void GivenShape(void* type, const tapeflow_op* op,
                       const tapeflow_type* inputs, tapeflow_type* outputs,
                       tapeflow_status* result) {
  (void)op;
  (void)inputs;
  (void)result;
  outputs[0] = *(const tapeflow_type*)type;
}

static void FillBytes(void* user_data, const tapeflow_op* op,
                      const tapeflow_buffer* inputs,
                      const tapeflow_buffer* outputs, tapeflow_status* result) {
  (void)user_data;
  (void)op;
  (void)inputs;
  (void)result;
  memset(outputs[0].data, 64, outputs[0].num_elements);
}

static void NoGradients(void* user_data, const tapeflow_op* op,
                        const tapeflow_list* outputs, const tapeflow_list* dy,
                        tapeflow_list* dx, tapeflow_status* result) {
  (void)user_data;
  (void)op;
  (void)outputs;
  (void)dy;
  (void)dx;
  (void)result;
}

void TestBadCustomOps(void) {
  static tapeflow_type type = {TAPEFLOW_BOOL, 1, {1}};
  const tapeflow_op_definition good = {.struct_size = sizeof(good),
                                       .name = "Careless",
                                       .num_inputs = 1,
                                       .num_outputs = 1,
                                       .shape = GivenShape,
                                       .kernel = FillBytes,
                                       .user_data = &type};
  tapeflow_op_definition bad = good;
  bad.struct_size = 0;
  CHECK_FAILS(tapeflow_register_op(&bad, status), TAPEFLOW_INVALID_ARGUMENT,
              "struct_size");
  bad = good;
  bad.name = "Mean";
  CHECK_FAILS(tapeflow_register_op(&bad, status), TAPEFLOW_ALREADY_EXISTS,
              "'Mean'");
  bad = good;
  bad.kernel = NULL;
  CHECK_FAILS(tapeflow_register_op(&bad, status), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for kernel");
  bad = good;
  bad.num_outputs = -1;
  CHECK_FAILS(tapeflow_register_op(&bad, status), TAPEFLOW_INVALID_ARGUMENT,
              "needs an output");
  CHECK_FAILS(tapeflow_register_op(NULL, status), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for definition");
  CHECK_FAILS(tapeflow_register_gradient("Careless", NoGradients, NULL, status),
              TAPEFLOW_NOT_FOUND, "'Careless'");
  CHECK(tapeflow_register_gradient("Tanh", NoGradients, NULL, status) !=
        TAPEFLOW_OK);

  CHECK_OK(tapeflow_register_op(&good, status));
  tapeflow_tensor* x = VECTOR(1);
  uint8_t flag = 0;
  CHECK_OK(tapeflow_tensor_read(RUN("Careless", x), &flag, 1, status));
  CHECK(flag == 1);
  type.shape[0] = TAPEFLOW_UNKNOWN;
  CHECK_FAILS(RUN("Careless", x), TAPEFLOW_INVALID_ARGUMENT, "Careless");
  type.rank = 99;
  CHECK_FAILS(RUN("Careless", x), TAPEFLOW_INVALID_ARGUMENT,
              "Careless's shape rule");

  type = (tapeflow_type){TAPEFLOW_FLOAT64, 0, {0}};
  CHECK_OK(tapeflow_register_gradient("Careless", NoGradients, NULL, status));
  tapeflow_tape* tape = tapeflow_tape_new(0, status);
  tapeflow_tape_watch(tape, x, status);
  CHECK_FAILS(Gradient(tape, RUN("Careless", x), x), TAPEFLOW_INVALID_ARGUMENT,
              "0 gradients for 1 inputs");
  tapeflow_tape_delete(tape);
}

typedef struct Model {
  const tapeflow_tensor* weights;
  int num_traces;
  const tapeflow_tensor* escaped;
} Model;

// Gives w * x and its sum.
static void Predict(void* user_data, const tapeflow_list* inputs,
                    tapeflow_list* outputs, tapeflow_status* result) {
  Model* model = user_data;
  ++model->num_traces;
  const tapeflow_tensor* x = tapeflow_list_get(inputs, 0, result);
  if (x == NULL) return;
  model->escaped = RUN("Mul", model->weights, x);
  tapeflow_list_append(outputs, NULL, model->escaped, result);
  tapeflow_list_append(outputs, NULL, RUN("Sum", model->escaped), result);
}

static const tapeflow_tensor* Call(const tapeflow_function* f,
                                   const tapeflow_tensor* x, size_t output) {
  return tapeflow_list_get(KeepList(tapeflow_function_call(f, &x, 1, status)),
                           output, NULL);
}

static void CheckLoaded(void) {
  tapeflow_function* f = tapeflow_function_load(context, scratch_path, status);
  tapeflow_type type;
  size_t count = 1;
  CHECK(tapeflow_function_input_types(f, &type, &count, status) ==
            TAPEFLOW_OK &&
        type.rank == 1 && type.shape[0] == 2);
  CHECK_VALUES(Call(f, VECTOR(1, 1), 1), 30);
  const tapeflow_list* variables =
      KeepList(tapeflow_function_variables(f, status));
  CHECK_OK(tapeflow_variable_assign(tapeflow_list_get(variables, 0, status),
                                    VECTOR(5, 6), status));
  CHECK_OK(tapeflow_function_save(f, NULL, 0, scratch_path, status));
  CHECK_FAILS(Call(f, VECTOR(1), 0), TAPEFLOW_INVALID_ARGUMENT, "float64[2]");
  tapeflow_function_delete(f);
  f = tapeflow_function_load(context, scratch_path, status);
  CHECK_VALUES(Call(f, VECTOR(1, 2), 0), 5, 12);
  tapeflow_function_delete(f);

  FILE* file = fopen(scratch_path, "r+b");
  CHECK(file != NULL && fseek(file, 40, SEEK_SET) == 0 &&
        fputs("torn", file) >= 0 && fclose(file) == 0);
  CHECK_FAILS(tapeflow_function_load(context, scratch_path, status),
              TAPEFLOW_DATA_LOSS, scratch_path);
  remove(scratch_path);
  CHECK_FAILS(tapeflow_function_load(context, scratch_path, status),
              TAPEFLOW_NOT_FOUND, scratch_path);
}

void TestFunctions(void) {
  Model model = {Keep(tapeflow_variable_new(VECTOR(1, 2), status)), 0, NULL};
  tapeflow_function* f =
      tapeflow_function_trace(context, Predict, &model, status);
  tapeflow_tensor* x = VECTOR(3, 4);
  CHECK_VALUES(Call(f, x, 0), 3, 8);
  tapeflow_variable_assign(model.weights, VECTOR(10, 20), status);
  CHECK_VALUES(Call(f, x, 1), 110);
  // The second call traced again as a check, and the third does not.
  CHECK_VALUES(Call(f, x, 1), 110);
  CHECK(model.num_traces == 2);
  CHECK_VALUES(Call(f, VECTOR(2), 1), 60);
  CHECK(model.num_traces == 3);
  CHECK_FAILS(RUN("Neg", model.escaped), TAPEFLOW_FAILED_PRECONDITION,
              "escaped");
  CHECK_OK(tapeflow_function_save(f, TENSORS(x), 1, scratch_path, status));

  tapeflow_tape* tape = tapeflow_tape_new(0, status);
  tapeflow_tape_watch(tape, x, status);
  CHECK_VALUES(Gradient(tape, Call(f, x, 1), x), 10, 20);
  tapeflow_tape_delete(tape);

  CHECK_FAILS(tapeflow_function_call(f, NULL, 0, status), TAPEFLOW_OUT_OF_RANGE,
              "the traced function: tapeflow_list_get");
  CHECK_FAILS(tapeflow_function_variables(f, status),
              TAPEFLOW_FAILED_PRECONDITION, "tapeflow_function_load");
  CHECK_FAILS(tapeflow_function_save(f, TENSORS(x), 1, NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for path");
  CHECK_FAILS(Call(NULL, x, 0), TAPEFLOW_INVALID_ARGUMENT, "NULL for function");
  CHECK_FAILS(tapeflow_function_trace(context, NULL, NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for body");
  tapeflow_function_delete(f);

  model.num_traces = 0;
  f = tapeflow_function_trace_unchecked(context, Predict, &model, status);
  for (int i = 0; i < 4; ++i) CHECK_VALUES(Call(f, VECTOR(3, 4), 1), 110);
  CHECK(model.num_traces == 1);
  tapeflow_function_delete(f);
  CheckLoaded();
}
