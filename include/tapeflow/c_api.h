// tapeflow for C99, and for any language that can call C.
//
// Errors. A call that can fail takes a status last, and sets it whether it
// fails or not. The status may be NULL, since the result tells too: a failed
// call gives NULL or a code other than TAPEFLOW_OK. A NULL argument is an error
// unless a comment allows it, and an array of length 0 may always be NULL.
//
// Ownership. Arguments are borrowed for the call: the library copies what it
// keeps, and you may delete them at once. A result that is not const is yours,
// to be passed once to the `_delete` of its type, which also accepts NULL. A
// const result is borrowed, and its comment says for how long. Objects may be
// deleted in any order, a context before its tensors too.
//
// Threads may share an object that none of them changes. A call changes only
// the arguments that are not const. A tape belongs to the thread that made it.
//
// Callbacks get the `user_data` that was given with them, and a status that
// starts as TAPEFLOW_OK. They fail by setting it, and must not longjmp.

#ifndef TAPEFLOW_C_API_H_
#define TAPEFLOW_C_API_H_

#include <stddef.h>  // NOLINT(modernize-deprecated-headers)
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

#include "tapeflow/c/file_system.h"

// NOLINTBEGIN: this is C, with the names of C.

#ifdef __cplusplus
extern "C" {
#endif

// ---- Status

// The numbers are those of tapeflow::ErrorCode and absl::StatusCode.
typedef int32_t tapeflow_code;
enum {
  TAPEFLOW_OK = 0,
  TAPEFLOW_CANCELLED = 1,
  TAPEFLOW_INVALID_ARGUMENT = 3,
  TAPEFLOW_DEADLINE_EXCEEDED = 4,
  TAPEFLOW_NOT_FOUND = 5,
  TAPEFLOW_ALREADY_EXISTS = 6,
  TAPEFLOW_RESOURCE_EXHAUSTED = 8,
  TAPEFLOW_FAILED_PRECONDITION = 9,
  TAPEFLOW_OUT_OF_RANGE = 11,
  TAPEFLOW_UNIMPLEMENTED = 12,
  TAPEFLOW_INTERNAL = 13,
  TAPEFLOW_UNAVAILABLE = 14,
  TAPEFLOW_DATA_LOSS = 15,
  TAPEFLOW_UNAUTHENTICATED = 16
};

// The outcome of the last call that it was given to.
typedef struct tapeflow_status tapeflow_status;

// Starts as TAPEFLOW_OK. Gives NULL if memory runs out.
tapeflow_status* tapeflow_status_new(void);
void tapeflow_status_delete(tapeflow_status* status);
tapeflow_code tapeflow_status_code(const tapeflow_status* status);
// Empty for TAPEFLOW_OK. Borrowed until the status is next set or deleted.
const char* tapeflow_status_message(const tapeflow_status* status);
// For a callback to fail with. `message` may be NULL.
void tapeflow_status_set(tapeflow_status* status, tapeflow_code code,
                         const char* message);

// ---- Context
//
// <tapeflow/c/device.h> has the options and calls that concern devices.

// Options start as the defaults. Set some, and give them to
// tapeflow_context_new.
typedef struct tapeflow_context_options tapeflow_context_options;
typedef struct tapeflow_context tapeflow_context;

tapeflow_context_options* tapeflow_context_options_new(tapeflow_status* status);
void tapeflow_context_options_delete(tapeflow_context_options* options);
// How many threads may share the work of one op, from 1 to 1024. There is one
// pool in a process, so making the context sets this for all contexts.
tapeflow_code tapeflow_context_options_set_threads(
    tapeflow_context_options* options, int32_t count, tapeflow_status* status);

// Where tensors are made and ops run. NULL `options` means the defaults.
tapeflow_context* tapeflow_context_new(const tapeflow_context_options* options,
                                       tapeflow_status* status);
void tapeflow_context_delete(tapeflow_context* context);
// The number of threads that may share an op now, or 0 if this fails.
int32_t tapeflow_context_threads(const tapeflow_context* context,
                                 tapeflow_status* status);

// ---- Tensors

// The type of an element.
typedef int32_t tapeflow_dtype;
enum {
  TAPEFLOW_BOOL = 0,  // A byte. Anything but 0 is stored as 1.
  TAPEFLOW_UINT8 = 1,
  TAPEFLOW_INT32 = 2,
  TAPEFLOW_INT64 = 3,
  TAPEFLOW_FLOAT32 = 4,
  TAPEFLOW_FLOAT64 = 5,
  TAPEFLOW_COMPLEX64 = 6,
  TAPEFLOW_COMPLEX128 = 7,
  // An element of these two is a uint16_t that holds its bits.
  TAPEFLOW_FLOAT16 = 8,
  TAPEFLOW_BFLOAT16 = 9
};

enum { TAPEFLOW_MAX_RANK = 16, TAPEFLOW_UNKNOWN = -1 };

// In shape inference, the rank or a size may be TAPEFLOW_UNKNOWN.
typedef struct tapeflow_type {
  tapeflow_dtype dtype;
  int32_t rank;
  int64_t shape[TAPEFLOW_MAX_RANK];
} tapeflow_type;

// A handle to an array of one dtype. Only a variable ever changes its elements.
typedef struct tapeflow_tensor tapeflow_tensor;

// Copies row-major elements. `bytes` must be exactly their size.
tapeflow_tensor* tapeflow_tensor_new(const tapeflow_context* context,
                                     tapeflow_dtype dtype, const int64_t* shape,
                                     size_t rank, const void* data,
                                     size_t bytes, tapeflow_status* status);
// Another handle to the same tensor or variable. No element is copied.
tapeflow_tensor* tapeflow_tensor_share(const tapeflow_tensor* tensor,
                                       tapeflow_status* status);
void tapeflow_tensor_delete(tapeflow_tensor* tensor);
// Fills `type` with the dtype and the shape.
tapeflow_code tapeflow_tensor_type(const tapeflow_tensor* tensor,
                                   tapeflow_type* type,
                                   tapeflow_status* status);
// Copies the elements out in row-major order. `bytes` must be exactly their
// size. A tensor that is being traced has none.
tapeflow_code tapeflow_tensor_read(const tapeflow_tensor* tensor, void* data,
                                   size_t bytes, tapeflow_status* status);

// A tensor that can be assigned. Each op reads its value at that moment, and a
// traced function reads it anew at each call.
tapeflow_tensor* tapeflow_variable_new(const tapeflow_tensor* initial,
                                       tapeflow_status* status);
// Every handle to the variable sees the new value, which must have its type.
tapeflow_code tapeflow_variable_assign(const tapeflow_tensor* variable,
                                       const tapeflow_tensor* value,
                                       tapeflow_status* status);

// ---- Lists of tensors, each with a name if it needs one

typedef struct tapeflow_list tapeflow_list;

// An empty list.
tapeflow_list* tapeflow_list_new(tapeflow_status* status);
void tapeflow_list_delete(tapeflow_list* list);
// The list keeps a handle of its own. `name` may be NULL. A NULL `tensor` is a
// gap, which among gradients stands for zero.
tapeflow_code tapeflow_list_append(tapeflow_list* list, const char* name,
                                   const tapeflow_tensor* tensor,
                                   tapeflow_status* status);
// Gives 0 for NULL.
size_t tapeflow_list_size(const tapeflow_list* list);
// Both are borrowed until the list is deleted. A gap gives NULL and no error,
// and an entry with no name has "".
const tapeflow_tensor* tapeflow_list_get(const tapeflow_list* list,
                                         size_t index, tapeflow_status* status);
const char* tapeflow_list_name(const tapeflow_list* list, size_t index,
                               tapeflow_status* status);

// ---- Ops

// One call of an op: its name, inputs and attributes. It can run many times.
typedef struct tapeflow_op tapeflow_op;

// The names that need no registering, in order, and NULL after the last. They
// are borrowed for ever. Inputs are in the order of the C++ function, and
// attributes have the names and defaults of its other parameters.
const char* tapeflow_built_in_op(size_t index);

// A call of a built-in or registered op, with no inputs yet and its default
// attributes. An unknown name is TAPEFLOW_NOT_FOUND.
tapeflow_op* tapeflow_op_new(const tapeflow_context* context, const char* name,
                             tapeflow_status* status);
void tapeflow_op_delete(tapeflow_op* op);
// Borrowed for ever. Gives NULL for NULL.
const char* tapeflow_op_name(const tapeflow_op* op);

// Appends an input, of which the op keeps a handle of its own.
tapeflow_code tapeflow_op_add_input(tapeflow_op* op,
                                    const tapeflow_tensor* input,
                                    tapeflow_status* status);
// How many have been added. Gives 0 for NULL.
size_t tapeflow_op_num_inputs(const tapeflow_op* op);
// Borrowed until the op is deleted.
const tapeflow_tensor* tapeflow_op_input(const tapeflow_op* op, size_t index,
                                         tapeflow_status* status);

// Which tapeflow_op_set_ and tapeflow_op_get_ functions an attribute takes.
typedef int32_t tapeflow_attribute_kind;
enum {
  TAPEFLOW_ATTRIBUTE_ANY = -1,  // Of a registered op.
  TAPEFLOW_ATTRIBUTE_INT = 0,
  TAPEFLOW_ATTRIBUTE_BOOL = 1,
  TAPEFLOW_ATTRIBUTE_DOUBLE = 2,
  TAPEFLOW_ATTRIBUTE_DTYPE = 3,
  TAPEFLOW_ATTRIBUTE_INTS = 4,
  TAPEFLOW_ATTRIBUTE_STRING = 5
};

typedef struct tapeflow_attribute_info {
  const char* name;  // Borrowed for ever.
  tapeflow_attribute_kind kind;
  int32_t required;  // Whether the op cannot run until it is set.
} tapeflow_attribute_info;

// How many attributes the op accepts, or 0 for NULL, and what each one is.
size_t tapeflow_op_num_attributes(const tapeflow_op* op);
tapeflow_code tapeflow_op_attribute_info(const tapeflow_op* op, size_t index,
                                         tapeflow_attribute_info* info,
                                         tapeflow_status* status);

// Each replaces any earlier value. A wrong name or kind is an error.
tapeflow_code tapeflow_op_set_int(tapeflow_op* op, const char* name,
                                  int64_t value, tapeflow_status* status);
tapeflow_code tapeflow_op_set_bool(tapeflow_op* op, const char* name,
                                   int32_t value, tapeflow_status* status);
tapeflow_code tapeflow_op_set_double(tapeflow_op* op, const char* name,
                                     double value, tapeflow_status* status);
tapeflow_code tapeflow_op_set_dtype(tapeflow_op* op, const char* name,
                                    tapeflow_dtype value,
                                    tapeflow_status* status);
tapeflow_code tapeflow_op_set_ints(tapeflow_op* op, const char* name,
                                   const int64_t* values, size_t count,
                                   tapeflow_status* status);
tapeflow_code tapeflow_op_set_string(tapeflow_op* op, const char* name,
                                     const char* value,
                                     tapeflow_status* status);

// Each reads what was set, or else the default. A list or a string is borrowed
// until the attribute is set again or the op is deleted.
tapeflow_code tapeflow_op_get_int(const tapeflow_op* op, const char* name,
                                  int64_t* value, tapeflow_status* status);
tapeflow_code tapeflow_op_get_bool(const tapeflow_op* op, const char* name,
                                   int32_t* value, tapeflow_status* status);
tapeflow_code tapeflow_op_get_double(const tapeflow_op* op, const char* name,
                                     double* value, tapeflow_status* status);
tapeflow_code tapeflow_op_get_dtype(const tapeflow_op* op, const char* name,
                                    tapeflow_dtype* value,
                                    tapeflow_status* status);
tapeflow_code tapeflow_op_get_ints(const tapeflow_op* op, const char* name,
                                   const int64_t** values, size_t* count,
                                   tapeflow_status* status);
tapeflow_code tapeflow_op_get_string(const tapeflow_op* op, const char* name,
                                     const char** value,
                                     tapeflow_status* status);

// Runs the op on the inputs that were added, and gives its outputs.
tapeflow_list* tapeflow_op_run(const tapeflow_op* op, tapeflow_status* status);

// Runs an op that has one output and needs no attribute set.
tapeflow_tensor* tapeflow_run(const tapeflow_context* context, const char* name,
                              const tapeflow_tensor* const* inputs,
                              size_t num_inputs, tapeflow_status* status);

// Finds the types that the op would give for inputs of the given types, in
// place of any that were added. Nothing runs. `*num_outputs` is the room in
// `outputs`, and becomes their number; too little is TAPEFLOW_OUT_OF_RANGE.
tapeflow_code tapeflow_op_infer(const tapeflow_op* op,
                                const tapeflow_type* inputs, size_t num_inputs,
                                tapeflow_type* outputs, size_t* num_outputs,
                                tapeflow_status* status);

// ---- Tapes

// Records what is computed from the tensors that it watches. For a higher
// derivative, make and watch on the outer tape first.
typedef struct tapeflow_tape tapeflow_tape;

// Unless it is `persistent`, a tape gives gradients once.
tapeflow_tape* tapeflow_tape_new(int32_t persistent, tapeflow_status* status);
// The tape's tensors stay usable, as plain values.
void tapeflow_tape_delete(tapeflow_tape* tape);
// From now on this handle, of a floating tensor or variable, records. Other
// handles to the same tensor do not, unless they are shared from it later.
tapeflow_code tapeflow_tape_watch(tapeflow_tape* tape, tapeflow_tensor* tensor,
                                  tapeflow_status* status);
// Gives, for each source, the gradient of the sum of targets[i] times
// output_gradients[i]. NULL, for that array or an entry of it, means ones.
tapeflow_list* tapeflow_tape_gradient(
    tapeflow_tape* tape, const tapeflow_tensor* const* targets,
    const tapeflow_tensor* const* output_gradients, size_t num_targets,
    const tapeflow_tensor* const* sources, size_t num_sources,
    tapeflow_status* status);

// ---- Adding an op
//
// All that these callbacks get is borrowed until they return. They may be
// called from any thread that runs the op.

// Dense row-major elements. Those of an input must not be written.
typedef struct tapeflow_buffer {
  tapeflow_type type;
  size_t num_elements;
  void* data;
} tapeflow_buffer;

// Fills the type of each output. A size of an input may be TAPEFLOW_UNKNOWN.
// Here and in a kernel, `op` has the name and the attributes, and no inputs.
typedef void (*tapeflow_shape_rule)(void* user_data, const tapeflow_op* op,
                                    const tapeflow_type* inputs,
                                    tapeflow_type* outputs,
                                    tapeflow_status* status);
// Fills the outputs, which start as zeros, from the inputs and attributes
// alone.
typedef void (*tapeflow_kernel)(void* user_data, const tapeflow_op* op,
                                const tapeflow_buffer* inputs,
                                const tapeflow_buffer* outputs,
                                tapeflow_status* status);

// What tapeflow_register_op takes. Start from zeros, and fill what you need.
typedef struct tapeflow_op_definition {
  size_t struct_size;  // sizeof(tapeflow_op_definition), so that it can grow.
  const char* name;
  int32_t num_inputs;
  int32_t num_outputs;
  const char* const* attributes;  // The names that every call must set.
  size_t num_attributes;
  // Whether the inputs have one dtype, and are broadcast to one shape.
  int32_t elementwise;
  tapeflow_shape_rule shape;  // If NULL, outputs have the first input's type.
  tapeflow_kernel kernel;
  void* user_data;  // Stays yours, and must last as long as the op is used.
} tapeflow_op_definition;

// Adds an op for the rest of the process, for C++ code too.
tapeflow_code tapeflow_register_op(const tapeflow_op_definition* definition,
                                   tapeflow_status* status);

// Given a call, its outputs and a gradient for each of them, appends to `dx` a
// gradient for each input. Compute them with ops, and higher derivatives and
// tracing follow.
typedef void (*tapeflow_gradient)(void* user_data, const tapeflow_op* op,
                                  const tapeflow_list* outputs,
                                  const tapeflow_list* dy, tapeflow_list* dx,
                                  tapeflow_status* status);

// For an op that has no gradient yet. `user_data` stays yours, and must last as
// long as the op is used.
tapeflow_code tapeflow_register_gradient(const char* op_name,
                                         tapeflow_gradient gradient,
                                         void* user_data,
                                         tapeflow_status* status);

// ---- Traced and saved functions

// Ops that were recorded once, to be compiled and called many times.
typedef struct tapeflow_function tapeflow_function;

// Runs ops on `inputs`, and appends the results to `outputs`. Both lists are
// borrowed until it returns.
typedef void (*tapeflow_body)(void* user_data, const tapeflow_list* inputs,
                              tapeflow_list* outputs, tapeflow_status* status);

// A function that calls `body` once for each set of input types, compiles the
// ops that it ran, and from then on replays them. It calls `body` again at
// calls 2, 4, 8 and so on, and when a tensor that `body` used may have been
// replaced. A replaced tensor is followed, and any other change in the ops is
// an error. `user_data` stays yours, and must last as long as the function is
// used.
tapeflow_function* tapeflow_function_trace(const tapeflow_context* context,
                                           tapeflow_body body, void* user_data,
                                           tapeflow_status* status);
// The same without the calls that check, for a real-time loop. You promise that
// nothing changes which `body` reads, apart from its inputs and variables.
tapeflow_function* tapeflow_function_trace_unchecked(
    const tapeflow_context* context, tapeflow_body body, void* user_data,
    tapeflow_status* status);
// Reads what tapeflow_function_save or tapeflow::SaveFunction wrote. Each load
// makes new variables. Ops that were registered must be registered first.
tapeflow_function* tapeflow_function_load(const tapeflow_context* context,
                                          const char* path,
                                          tapeflow_status* status);
void tapeflow_function_delete(tapeflow_function* function);

// Gives the outputs. A tape sees through the call.
tapeflow_list* tapeflow_function_call(const tapeflow_function* function,
                                      const tapeflow_tensor* const* inputs,
                                      size_t num_inputs,
                                      tapeflow_status* status);
// Writes the graph for inputs like these, with the present values of the
// variables that it uses. A loaded function has one graph, and ignores them.
tapeflow_code tapeflow_function_save(const tapeflow_function* function,
                                     const tapeflow_tensor* const* inputs,
                                     size_t num_inputs, const char* path,
                                     tapeflow_status* status);
// The types that a loaded function takes. `*num_inputs` is the room in
// `inputs`, and becomes their number; too little is TAPEFLOW_OUT_OF_RANGE.
tapeflow_code tapeflow_function_input_types(const tapeflow_function* function,
                                            tapeflow_type* inputs,
                                            size_t* num_inputs,
                                            tapeflow_status* status);
// The variables of a loaded function, in the order in which it first uses them.
tapeflow_list* tapeflow_function_variables(const tapeflow_function* function,
                                           tapeflow_status* status);

// ---- Tensor files: .npy, .npz and safetensors
//
// A file is known by its content when it is read, and by its extension when it
// is written. Saving is atomic. A path may also be the index of a checkpoint's
// shards, or for loading, a folder as Hugging Face lays one out.

// The tensor of that name, or with a NULL `name` the file's only one.
tapeflow_tensor* tapeflow_load(const tapeflow_context* context,
                               const char* path, const char* name,
                               tapeflow_status* status);
// Every tensor, in the order of their names.
tapeflow_list* tapeflow_load_all(const tapeflow_context* context,
                                 const char* path, tapeflow_status* status);
// Those two widen float16 and bfloat16 to float32. These keep them.
tapeflow_tensor* tapeflow_load_keeping_dtype(const tapeflow_context* context,
                                             const char* path, const char* name,
                                             tapeflow_status* status);
tapeflow_list* tapeflow_load_all_keeping_dtype(const tapeflow_context* context,
                                               const char* path,
                                               tapeflow_status* status);
// Calls `visit` for each entry of the file's metadata, in the order of their
// keys. The strings are borrowed until it returns.
tapeflow_code tapeflow_load_metadata(const char* path,
                                     void (*visit)(void* user_data,
                                                   const char* key,
                                                   const char* value),
                                     void* user_data, tapeflow_status* status);
// With no extension, a .npy file.
tapeflow_code tapeflow_save(const tapeflow_tensor* tensor, const char* path,
                            tapeflow_status* status);
// Each entry needs a name of its own. With no extension, safetensors.
tapeflow_code tapeflow_save_all(const tapeflow_list* tensors, const char* path,
                                tapeflow_status* status);
// The same, with `count` entries of metadata.
tapeflow_code tapeflow_save_all_with_metadata(
    const tapeflow_list* tensors, const char* path, const char* const* keys,
    const char* const* values, size_t count, tapeflow_status* status);

// ---- DLPack
//
// Both directions share the elements, where the layout allows, and no
// derivative.

// Defined by <dlpack/dlpack.h>, which you may include but need not.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

// These take `managed` over even if they fail, and its deleter is called once.
// Leave the elements unchanged until then.
tapeflow_tensor* tapeflow_from_dlpack(const tapeflow_context* context,
                                      struct DLManagedTensor* managed,
                                      tapeflow_status* status);
tapeflow_tensor* tapeflow_from_dlpack_versioned(
    const tapeflow_context* context, struct DLManagedTensorVersioned* managed,
    tapeflow_status* status);

// The result is yours: call its deleter once, or hand it to a library that
// will. It may outlive `tensor`. Its elements are for reading only.
struct DLManagedTensor* tapeflow_to_dlpack(const tapeflow_tensor* tensor,
                                           tapeflow_status* status);
struct DLManagedTensorVersioned* tapeflow_to_dlpack_versioned(
    const tapeflow_tensor* tensor, tapeflow_status* status);

#ifdef __cplusplus
}  // extern "C"
#endif

// NOLINTEND

#endif  // TAPEFLOW_C_API_H_
