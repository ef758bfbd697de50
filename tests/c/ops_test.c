#include <string.h>

#include "tests/c/testing.h"

static tapeflow_op* OpOn(const char* name, const tapeflow_tensor* x) {
  tapeflow_op* op = NewOp(name);
  CHECK_OK(tapeflow_op_add_input(op, x, status));
  return op;
}

static const tapeflow_tensor* AsDoubles(const tapeflow_tensor* x) {
  tapeflow_op* cast = OpOn("Cast", x);
  CHECK_OK(tapeflow_op_set_dtype(cast, "dtype", TAPEFLOW_FLOAT64, status));
  return Output(cast, 0);
}

void TestOps(void) {
  const tapeflow_tensor* m = Matrix();
  CHECK_VALUES(RUN("Add", m, VECTOR(10, 20, 30)), 11, 22, 33, 14, 25, 36);
  CHECK_VALUES(RUN("Sum", m), 21);
  CHECK_VALUES(RUN("Mean", m), 3.5);
  CHECK_VALUES(RUN("MatMul", m, VECTOR(1, 0, -1)), -2, -2);
  CHECK_VALUES(RUN("Concat", VECTOR(1), VECTOR(2, 3), VECTOR(4)), 1, 2, 3, 4);
  CHECK_VALUES(RUN("Cross", m, VECTOR(0, 0, 1)), 2, -1, 0, 5, -4, 0);

  tapeflow_op* search = OpOn("SearchSorted", m);
  CHECK_OK(tapeflow_op_add_input(search, VECTOR(2, 5), status));
  CHECK_VALUES(AsDoubles(Output(search, 0)), 1, 3, 0, 1);
  CHECK_OK(tapeflow_op_set_bool(search, "right", 1, status));
  CHECK_VALUES(AsDoubles(Output(search, 0)), 2, 3, 0, 2);

  tapeflow_op* split = OpOn("Split", m);
  CHECK_OK(tapeflow_op_set_ints(split, "sizes", INTS(1, 2), status));
  CHECK_OK(tapeflow_op_set_int(split, "axis", -1, status));
  CHECK_VALUES(Output(split, 0), 1, 4);
  CHECK_VALUES(Output(split, 1), 2, 3, 5, 6);

  tapeflow_op* loss = OpOn("SoftmaxCrossEntropy", VECTOR(1, 2));
  const int64_t padding = -100;
  CHECK_OK(tapeflow_op_add_input(
      loss,
      Keep(tapeflow_tensor_new(context, TAPEFLOW_INT64, NULL, 0, &padding,
                               sizeof padding, status)),
      status));
  CHECK_FAILS(tapeflow_op_run(loss, status), TAPEFLOW_OUT_OF_RANGE, "-100");
  CHECK_OK(tapeflow_op_set_int(loss, "ignore_label", padding, status));
  CHECK_VALUES(Output(loss, 0), 0);

  // An op keeps its inputs.
  tapeflow_tensor* brief = tapeflow_tensor_share(VECTOR(5), status);
  tapeflow_op* sub = OpOn("Sub", brief);
  tapeflow_tensor_delete(brief);
  CHECK_FAILS(tapeflow_op_run(sub, status), TAPEFLOW_INVALID_ARGUMENT,
              "Sub: takes 2 inputs, got 1");
  CHECK_OK(tapeflow_op_add_input(sub, VECTOR(3), status));
  CHECK(strcmp(tapeflow_op_name(sub), "Sub") == 0);
  CHECK(tapeflow_op_num_inputs(sub) == 2);
  CHECK_VALUES(tapeflow_op_input(sub, 0, status), 5);
  CHECK_VALUES(tapeflow_op_input(sub, 1, status), 3);
  CHECK_VALUES(Output(sub, 0), 2);

  CHECK_FAILS(tapeflow_op_input(sub, 2, status), TAPEFLOW_OUT_OF_RANGE,
              "below 2");
  CHECK_FAILS(NewOp("Frobnicate"), TAPEFLOW_NOT_FOUND, "'Frobnicate'");
  CHECK_FAILS(NewOp("While"), TAPEFLOW_UNIMPLEMENTED, "only from C++");
  CHECK_FAILS(NewOp(NULL), TAPEFLOW_INVALID_ARGUMENT, "NULL for name");
  CHECK_FAILS(RUN("Add", m, NULL), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for inputs[1]");
  CHECK_FAILS(RUN("Add", m, VECTOR(1, 2)), TAPEFLOW_INVALID_ARGUMENT, "[2, 3]");
  CHECK_FAILS(RUN("Svd", m), TAPEFLOW_INVALID_ARGUMENT, "use tapeflow_op_run");
  CHECK_FAILS(tapeflow_run(context, "Concat", NULL, 0, status),
              TAPEFLOW_INVALID_ARGUMENT, "one input or more");
  CHECK_FAILS(tapeflow_op_add_input(sub, NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for input");
  CHECK_FAILS(tapeflow_op_run(NULL, status), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for op");
}

static void CheckWindows(void) {
  tapeflow_op* reshape = OpOn("Reshape", Matrix());
  CHECK_OK(tapeflow_op_set_ints(reshape, "shape", INTS(1, -1, 1), status));
  tapeflow_op* pool = OpOn("MaxPool1D", Output(reshape, 0));
  CHECK_OK(tapeflow_op_set_ints(pool, "window", INTS(2), status));
  CHECK_VALUES(Output(pool, 0), 2, 4, 6);
  CHECK_OK(tapeflow_op_set_ints(pool, "padding", INTS(1), status));
  CHECK_VALUES(Output(pool, 0), 1, 3, 5, 6);
  CHECK_OK(tapeflow_op_set_ints(pool, "stride", INTS(1, 1, 1, 1), status));
  CHECK_FAILS(Output(pool, 0), TAPEFLOW_INVALID_ARGUMENT, "1 to 3 values");

  tapeflow_op* resize = OpOn("Resize", Output(reshape, 0));
  CHECK_OK(tapeflow_op_set_ints(resize, "sizes", INTS(3), status));
  CHECK_VALUES(Output(resize, 0), 1.5, 3.5, 5.5);
  CHECK_OK(tapeflow_op_set_string(resize, "mode", "nearest", status));
  CHECK_VALUES(Output(resize, 0), 1, 3, 5);
}

static void CheckFourierTransforms(void) {
  tapeflow_op* rfft = OpOn("Rfft", VECTOR(1, 2, 3));
  CHECK_OK(tapeflow_op_set_int(rfft, "length", 4, status));
  CHECK_VALUES(RUN("ImagPart", Output(rfft, 0)), 0, -2, 0);
  CHECK_OK(tapeflow_op_set_string(rfft, "norm", "forward", status));
  CHECK_VALUES(RUN("Irfft", Output(rfft, 0)), 0.25, 0.5, 0.75, 0);
  CHECK_OK(tapeflow_op_set_string(rfft, "norm", "none", status));
  CHECK_FAILS(Output(rfft, 0), TAPEFLOW_INVALID_ARGUMENT, "ortho");

  tapeflow_op* fftn = OpOn("Fftn", Matrix());
  CHECK_OK(tapeflow_op_set_ints(fftn, "lengths", INTS(2, 2), status));
  CHECK_VALUES(RUN("RealPart", Output(fftn, 0)), 12, -2, -6, 0);
}

void TestAttributes(void) {
  tapeflow_op* mean = OpOn("Mean", Matrix());
  tapeflow_attribute_info info;
  CHECK(tapeflow_op_num_attributes(mean) == 2);
  CHECK_OK(tapeflow_op_attribute_info(mean, 0, &info, status));
  CHECK(strcmp(info.name, "axes") == 0 &&
        info.kind == TAPEFLOW_ATTRIBUTE_INTS && !info.required);
  const int64_t* axes = NULL;
  size_t count = 0;
  int32_t flag = -1;
  CHECK_FAILS(tapeflow_op_get_ints(mean, "axes", &axes, &count, status),
              TAPEFLOW_NOT_FOUND, "is not set");
  CHECK(tapeflow_op_get_bool(mean, "keep_dims", &flag, status) == TAPEFLOW_OK &&
        flag == 0);
  CHECK_OK(tapeflow_op_set_ints(mean, "axes", INTS(-1), status));
  CHECK_OK(tapeflow_op_set_bool(mean, "keep_dims", 7, status));
  CHECK(tapeflow_op_get_ints(mean, "axes", &axes, &count, status) ==
            TAPEFLOW_OK &&
        count == 1 && axes[0] == -1);
  CHECK_VALUES(RUN("Sub", Matrix(), Output(mean, 0)), -1, 0, 1, -1, 0, 1);

  tapeflow_op* leaky = OpOn("LeakyRelu", VECTOR(-2, 2));
  CHECK_VALUES(Output(leaky, 0), -0.02, 2);
  CHECK_OK(tapeflow_op_set_double(leaky, "slope", 0.5, status));
  CHECK_VALUES(Output(leaky, 0), -1, 2);

  tapeflow_op* einsum = OpOn("Einsum", Matrix());
  const char* equation = "";
  CHECK_FAILS(Output(einsum, 0), TAPEFLOW_INVALID_ARGUMENT,
              "needs attribute 'equation'");
  CHECK_OK(tapeflow_op_set_string(einsum, "equation", "ij->j", status));
  CHECK_OK(tapeflow_op_get_string(einsum, "equation", &equation, status));
  CHECK(strcmp(equation, "ij->j") == 0);
  CHECK_VALUES(Output(einsum, 0), 5, 7, 9);

  tapeflow_op* eye = NewOp("Eye");
  tapeflow_dtype dtype = -1;
  int64_t n = 0;
  CHECK(tapeflow_op_get_dtype(eye, "dtype", &dtype, status) == TAPEFLOW_OK &&
        dtype == TAPEFLOW_FLOAT32);
  CHECK_OK(tapeflow_op_set_dtype(eye, "dtype", TAPEFLOW_FLOAT64, status));
  CHECK_OK(tapeflow_op_set_int(eye, "n", 2, status));
  CHECK(tapeflow_op_get_int(eye, "n", &n, status) == TAPEFLOW_OK && n == 2);
  CHECK_VALUES(Output(eye, 0), 1, 0, 0, 1);
  CheckWindows();
  CheckFourierTransforms();

  CHECK_FAILS(tapeflow_op_set_int(mean, "axis", 0, status), TAPEFLOW_NOT_FOUND,
              "it has 'axes', 'keep_dims'");
  CHECK_FAILS(tapeflow_op_set_int(mean, "axes", 0, status),
              TAPEFLOW_INVALID_ARGUMENT, "is a list of ints, got an int");
  CHECK_FAILS(tapeflow_op_get_int(mean, "keep_dims", &n, status),
              TAPEFLOW_INVALID_ARGUMENT, "is a bool");
  CHECK_FAILS(tapeflow_op_set_dtype(eye, "dtype", 99, status),
              TAPEFLOW_INVALID_ARGUMENT, "got 99");
  CHECK_FAILS(tapeflow_op_set_ints(mean, "axes", NULL, 1, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for values");
  CHECK_FAILS(tapeflow_op_set_string(einsum, "equation", NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for value");
  CHECK_FAILS(tapeflow_op_set_int(eye, NULL, 1, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for name");
  CHECK_FAILS(tapeflow_op_get_int(eye, "n", NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for value");
  CHECK_FAILS(tapeflow_op_attribute_info(mean, 2, &info, status),
              TAPEFLOW_OUT_OF_RANGE, "below 2");
}

void TestInference(void) {
  const tapeflow_op* product = NewOp("MatMul");
  tapeflow_type in[] = {{TAPEFLOW_FLOAT32, 2, {TAPEFLOW_UNKNOWN, 3}},
                        {TAPEFLOW_FLOAT32, 2, {3, 5}}};
  tapeflow_type out;
  size_t count = 0;
  CHECK_FAILS(tapeflow_op_infer(product, in, 2, NULL, &count, status),
              TAPEFLOW_OUT_OF_RANGE, "room for 1");
  CHECK(count == 1);
  CHECK_OK(tapeflow_op_infer(product, in, 2, &out, &count, status));
  CHECK(out.dtype == TAPEFLOW_FLOAT32 && out.rank == 2 &&
        out.shape[0] == TAPEFLOW_UNKNOWN && out.shape[1] == 5);
  in[1].shape[0] = 4;
  CHECK_FAILS(tapeflow_op_infer(product, in, 2, &out, &count, status),
              TAPEFLOW_INVALID_ARGUMENT, "MatMul");

  in[0].rank = TAPEFLOW_UNKNOWN;
  CHECK_OK(tapeflow_op_infer(NewOp("IsNan"), in, 1, &out, &count, status));
  CHECK(out.dtype == TAPEFLOW_BOOL && out.rank == TAPEFLOW_UNKNOWN);
  CHECK_OK(tapeflow_op_infer(NewOp("Mean"), in, 1, &out, &count, status));
  CHECK(out.rank == 0);
  CHECK_FAILS(tapeflow_op_infer(NewOp("Mean"), in, 1, &out, NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL");
  in[0].rank = 17;
  CHECK_FAILS(tapeflow_op_infer(product, in, 2, &out, &count, status),
              TAPEFLOW_INVALID_ARGUMENT, "got 17");
}

// The same sequence everywhere, which that of rand() is not.
static size_t Choose(size_t count) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (size_t)(state >> 33U) % count;
}

static int64_t AnyInt(void) {
  const int64_t choices[] = {0, 0,  1,  1,  1,         2,        2,
                             3, -1, -2, 99, INT64_MAX, INT64_MIN};
  return choices[Choose(COUNT(choices))];
}

static void SetAnyhow(tapeflow_op* op, tapeflow_attribute_info info) {
  const int64_t list[] = {AnyInt(), AnyInt(), AnyInt()};
  switch (info.kind) {
    case TAPEFLOW_ATTRIBUTE_INT:
      tapeflow_op_set_int(op, info.name, list[0], status);
      break;
    case TAPEFLOW_ATTRIBUTE_BOOL:
      tapeflow_op_set_bool(op, info.name, (int32_t)Choose(2), status);
      break;
    case TAPEFLOW_ATTRIBUTE_DOUBLE:
      tapeflow_op_set_double(op, info.name, (double)list[0], status);
      break;
    case TAPEFLOW_ATTRIBUTE_DTYPE:
      tapeflow_op_set_dtype(op, info.name, (tapeflow_dtype)Choose(8), status);
      break;
    case TAPEFLOW_ATTRIBUTE_INTS:
      tapeflow_op_set_ints(op, info.name, list, Choose(4), status);
      break;
    default:
      tapeflow_op_set_string(op, info.name, Choose(2) ? "ij->i" : "", status);
  }
  CHECK(StatusIs(TAPEFLOW_OK, ""));
}

// Whatever an op is given, it runs or says why not.
void TestEveryOp(void) {
  const double reals[] = {2, 1, 1, 3};
  const int64_t integers[] = {1, 1000000};
  const tapeflow_tensor* square = Keep(tapeflow_tensor_new(
      context, TAPEFLOW_FLOAT64, INTS(2, 2), reals, 32, status));
  const tapeflow_tensor* indices = Keep(tapeflow_tensor_new(
      context, TAPEFLOW_INT64, INTS(2), integers, 16, status));
  const tapeflow_tensor* const tensors[] = {
      square,
      indices,
      VECTOR(1, 2),
      RUN("Sum", square),
      RUN("IsNan", square),
      Keep(tapeflow_tensor_new(context, TAPEFLOW_FLOAT64, INTS(1, 4, 1), reals,
                               32, status)),
      Keep(tapeflow_tensor_new(context, TAPEFLOW_FLOAT64, INTS(0, 2), NULL, 0,
                               status)),
      Keep(tapeflow_variable_new(square, status)),
      Keep(tapeflow_variable_new(indices, status))};
  size_t num_ops = 0;
  size_t num_that_ran = 0;
  for (const char* name; (name = tapeflow_built_in_op(num_ops)); ++num_ops) {
    int ran = 0;
    for (size_t trial = 0; trial < 120; ++trial) {
      tapeflow_op* op = tapeflow_op_new(context, name, status);
      const tapeflow_tensor* input = NULL;
      for (size_t i = 0; i < trial % 6; ++i) {
        if (i == 0 || Choose(2)) input = tensors[Choose(COUNT(tensors))];
        tapeflow_op_add_input(op, input, status);
      }
      tapeflow_attribute_info info;
      for (size_t i = 0; i < tapeflow_op_num_attributes(op); ++i) {
        tapeflow_op_attribute_info(op, i, &info, status);
        if (info.required || Choose(2)) SetAnyhow(op, info);
      }
      tapeflow_list* outputs = tapeflow_op_run(op, status);
      Check(outputs != NULL || (StatusIs(tapeflow_status_code(status), ": ") &&
                                !StatusIs(TAPEFLOW_INTERNAL, "")),
            name, __FILE__, __LINE__);
      ran |= outputs != NULL;
      tapeflow_list_delete(outputs);
      tapeflow_op_delete(op);
    }
    num_that_ran += (size_t)ran;
  }
  CHECK(num_ops > 180);
  CHECK(num_that_ran > 140);
}
