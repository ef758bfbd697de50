#include <string.h>

#include "tests/c/testing.h"

void TestStatus(void) {
  tapeflow_status* mine = tapeflow_status_new();
  CHECK(tapeflow_status_code(mine) == TAPEFLOW_OK);
  tapeflow_status_set(mine, TAPEFLOW_DATA_LOSS, "torn");
  CHECK(tapeflow_status_code(mine) == TAPEFLOW_DATA_LOSS);
  CHECK(strcmp(tapeflow_status_message(mine), "torn") == 0);
  // A call that succeeds clears it.
  KeepList(tapeflow_list_new(mine));
  CHECK(tapeflow_status_code(mine) == TAPEFLOW_OK);
  CHECK(strcmp(tapeflow_status_message(mine), "") == 0);
  tapeflow_status_delete(mine);
  CHECK(tapeflow_status_code(NULL) == TAPEFLOW_INVALID_ARGUMENT);
  CHECK(tapeflow_tensor_read(NULL, NULL, 0, NULL) == TAPEFLOW_INVALID_ARGUMENT);
}

void TestContext(void) {
  tapeflow_context_options* options = tapeflow_context_options_new(status);
  CHECK_OK(tapeflow_context_options_set_threads(options, 3, status));
  CHECK_FAILS(tapeflow_context_options_set_threads(options, 0, status),
              TAPEFLOW_INVALID_ARGUMENT, "from 1 to 1024, got 0");
  CHECK_FAILS(tapeflow_context_options_set_threads(NULL, 1, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for options");
  tapeflow_context* mine = tapeflow_context_new(options, status);
  tapeflow_context_options_delete(options);
  CHECK(tapeflow_context_threads(mine, status) == 3);
  CHECK(tapeflow_context_threads(NULL, status) == 0);

  const double two = 2;
  const tapeflow_tensor* x = Keep(tapeflow_tensor_new(
      mine, TAPEFLOW_FLOAT64, NULL, 0, &two, sizeof(two), status));
  tapeflow_op* square = tapeflow_op_new(mine, "Square", status);
  tapeflow_context_delete(mine);
  CHECK_OK(tapeflow_op_add_input(square, x, status));
  CHECK_VALUES(Output(square, 0), 4);
  tapeflow_op_delete(square);
}

static void CountAuthors(void* count, const char* key, const char* value) {
  *(int*)count += strcmp(key, "author") == 0 && strcmp(value, "me") == 0;
}

static void CheckNewFails(tapeflow_dtype dtype, const int64_t* shape,
                          size_t rank, const void* data, size_t bytes,
                          const char* text) {
  CHECK(!tapeflow_tensor_new(context, dtype, shape, rank, data, bytes, status));
  CHECK(StatusIs(TAPEFLOW_INVALID_ARGUMENT, text));
}

void TestTensors(void) {
  const int32_t values[] = {1, -2, 3, -4, 5, -6};
  tapeflow_tensor* first = tapeflow_tensor_new(
      context, TAPEFLOW_INT32, INTS(3, 2), values, sizeof(values), status);
  const tapeflow_tensor* x = Keep(tapeflow_tensor_share(first, status));
  tapeflow_tensor_delete(first);
  tapeflow_type type;
  CHECK_OK(tapeflow_tensor_type(x, &type, status));
  CHECK(type.dtype == TAPEFLOW_INT32 && type.rank == 2 && type.shape[0] == 3 &&
        type.shape[1] == 2);
  int32_t read[6] = {0};
  CHECK_OK(tapeflow_tensor_read(x, read, sizeof(read), status));
  CHECK(memcmp(read, values, sizeof(read)) == 0);
  CHECK_VALUES(RUN("Transpose", Matrix()), 1, 4, 2, 5, 3, 6);

  uint8_t flags[] = {0, 1, 200};
  CHECK_OK(
      tapeflow_tensor_read(Keep(tapeflow_tensor_new(context, TAPEFLOW_BOOL,
                                                    INTS(3), flags, 3, status)),
                           flags, 3, status));
  CHECK(flags[0] == 0 && flags[1] == 1 && flags[2] == 1);
  CHECK_OK(tapeflow_tensor_read(
      Keep(tapeflow_tensor_new(context, TAPEFLOW_FLOAT32, INTS(0, 3), NULL, 0,
                               status)),
      NULL, 0, status));

  CheckNewFails(TAPEFLOW_BFLOAT16 + 1, INTS(1), values, 4, "needs a dtype");
  CheckNewFails(-1, INTS(1), values, 4, "needs a dtype");
  CheckNewFails(TAPEFLOW_INT32, INTS(2), values, 4, "2 elements of 4 bytes");
  CheckNewFails(TAPEFLOW_INT32, INTS(-1), values, 4, "tapeflow_tensor_new");
  CheckNewFails(TAPEFLOW_INT32, INTS(1), NULL, 4, "NULL for data");
  CheckNewFails(TAPEFLOW_INT32, NULL, 1, values, 4, "NULL for shape");
  CheckNewFails(TAPEFLOW_INT32, NULL, 17, values, 4, "rank from 0 to 16");
  CHECK(!tapeflow_tensor_new(context, TAPEFLOW_INT32, INTS(INT64_MAX, 4),
                             values, 0, status));
  CHECK_FAILS(
      tapeflow_tensor_new(NULL, TAPEFLOW_INT32, NULL, 0, values, 4, status),
      TAPEFLOW_INVALID_ARGUMENT, "NULL for context");
  CHECK_FAILS(tapeflow_tensor_read(x, read, 4, status),
              TAPEFLOW_INVALID_ARGUMENT, "got 4 bytes");
  CHECK_FAILS(tapeflow_tensor_read(x, NULL, 24, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for data");
  CHECK_FAILS(tapeflow_tensor_type(x, NULL, status), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for type");
  CHECK_FAILS(tapeflow_tensor_share(NULL, status), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for tensor");
}

void TestVariables(void) {
  const tapeflow_tensor* v = Keep(tapeflow_variable_new(VECTOR(1, 2), status));
  const tapeflow_tensor* same = Keep(tapeflow_tensor_share(v, status));
  const tapeflow_tensor* before = RUN("Neg", v);
  CHECK_OK(tapeflow_variable_assign(v, VECTOR(3, 4), status));
  CHECK_VALUES(same, 3, 4);
  CHECK_VALUES(before, -1, -2);
  CHECK_FAILS(tapeflow_variable_assign(v, VECTOR(1, 2, 3), status),
              TAPEFLOW_INVALID_ARGUMENT, "Assign");
  CHECK_FAILS(tapeflow_variable_assign(before, v, status),
              TAPEFLOW_INVALID_ARGUMENT, "variable");
  CHECK_FAILS(RUN("ReadVariable", before), TAPEFLOW_INVALID_ARGUMENT,
              "needs a variable");
  CHECK_FAILS(tapeflow_variable_assign(v, NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for value");
  CHECK_FAILS(tapeflow_variable_new(NULL, status), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for initial");
  CHECK_VALUES(RUN("ReadVariable", v), 3, 4);
}

void TestLists(void) {
  tapeflow_list* list = KeepList(tapeflow_list_new(status));
  CHECK_OK(tapeflow_list_append(list, "bias", VECTOR(7), status));
  const tapeflow_tensor* lent = tapeflow_list_get(list, 0, status);
  const char* name = tapeflow_list_name(list, 0, status);
  for (int i = 0; i < 99; ++i) tapeflow_list_append(list, NULL, NULL, status);
  CHECK(tapeflow_list_size(list) == 100);
  CHECK_VALUES(lent, 7);
  CHECK(strcmp(name, "bias") == 0);
  CHECK(!tapeflow_list_get(list, 1, status) && StatusIs(TAPEFLOW_OK, ""));
  CHECK_FAILS(tapeflow_list_get(list, 100, status), TAPEFLOW_OUT_OF_RANGE,
              "below 100, got 100");
  CHECK_FAILS(tapeflow_list_name(NULL, 0, status), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for list");
  CHECK_FAILS(tapeflow_list_append(NULL, NULL, lent, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for list");
}

void TestDLPack(void) {
  const tapeflow_tensor* x = RUN("Transpose", Matrix());
  CHECK_VALUES(Keep(tapeflow_from_dlpack(context, tapeflow_to_dlpack(x, status),
                                         status)),
               1, 4, 2, 5, 3, 6);
  CHECK_VALUES(Keep(tapeflow_from_dlpack_versioned(
                   context, tapeflow_to_dlpack_versioned(x, status), status)),
               1, 4, 2, 5, 3, 6);
  CHECK_FAILS(tapeflow_from_dlpack(NULL, tapeflow_to_dlpack(x, status), status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for context");
  CHECK_FAILS(tapeflow_from_dlpack_versioned(context, NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for managed");
  CHECK_FAILS(tapeflow_to_dlpack(NULL, status), TAPEFLOW_INVALID_ARGUMENT,
              "NULL for tensor");
}

void TestFiles(void) {
  CHECK_OK(tapeflow_save(VECTOR(1, 2), scratch_path, status));
  CHECK_VALUES(Keep(tapeflow_load(context, scratch_path, NULL, status)), 1, 2);

  tapeflow_list* named = KeepList(tapeflow_list_new(status));
  tapeflow_list_append(named, "weights", Matrix(), status);
  tapeflow_list_append(named, "bias", VECTOR(7), status);
  CHECK_OK(tapeflow_save_all(named, scratch_path, status));
  tapeflow_list_append(named, "bias", VECTOR(8), status);
  CHECK_FAILS(tapeflow_save_all(named, scratch_path, status),
              TAPEFLOW_INVALID_ARGUMENT, "bias");
  tapeflow_list_append(named, NULL, VECTOR(9), status);
  CHECK_FAILS(tapeflow_save_all(named, scratch_path, status),
              TAPEFLOW_INVALID_ARGUMENT, "entry 3 needs");

  const tapeflow_list* loaded =
      KeepList(tapeflow_load_all(context, scratch_path, status));
  CHECK(tapeflow_list_size(loaded) == 2 &&
        strcmp(tapeflow_list_name(loaded, 1, status), "weights") == 0);
  CHECK_VALUES(tapeflow_list_get(loaded, 1, status), 1, 2, 3, 4, 5, 6);
  CHECK_VALUES(Keep(tapeflow_load(context, scratch_path, "bias", status)), 7);
  CHECK_FAILS(tapeflow_load(context, scratch_path, "gain", status),
              TAPEFLOW_NOT_FOUND, "gain");
  CHECK_FAILS(tapeflow_load_all(context, NULL, status),
              TAPEFLOW_INVALID_ARGUMENT, "NULL for path");

  tapeflow_list* one = KeepList(tapeflow_list_new(status));
  tapeflow_list_append(one, "bias", VECTOR(8), status);
  const char* key = "author";
  const char* value = "me";
  tapeflow_save_all_with_metadata(one, scratch_path, &key, &value, 1, status);
  int found = 0;
  tapeflow_load_metadata(scratch_path, CountAuthors, &found, status);
  CHECK(found == 1);
  CHECK_VALUES(
      Keep(tapeflow_load_keeping_dtype(context, scratch_path, NULL, status)),
      8);
  CHECK(tapeflow_list_size(KeepList(tapeflow_load_all_keeping_dtype(
            context, scratch_path, status))) == 1);
}
