// Devices written in C. Gradients, variables and traced functions work on them.
// <tapeflow/c_api.h> states the rules for statuses and callbacks.

#ifndef TAPEFLOW_C_CUSTOM_DEVICE_H_
#define TAPEFLOW_C_CUSTOM_DEVICE_H_

#include "tapeflow/c/device.h"

// NOLINTBEGIN: this is C, with the names of C.

#ifdef __cplusplus
extern "C" {
#endif

// A tensor as its custom device holds it.
typedef struct tapeflow_custom_tensor {
  tapeflow_type type;
  void* data;  // Anything but NULL, and never changed.
} tapeflow_custom_tensor;

// Several threads may call back at once. All that a hook gets is borrowed until
// it returns. Each `data` that it gives goes once to delete_data, and each
// tensor that it returns is taken over, even if it fails.
typedef struct tapeflow_custom_device {
  // sizeof(tapeflow_custom_device). Members are only ever added at the end, and
  // those that an older program lacks count as zero.
  size_t struct_size;
  void* user_data;

  // Gives the data for a tensor on the host.
  void* (*copy_in)(void* user_data, const tapeflow_tensor* tensor,
                   tapeflow_status* status);
  // Gives the same values on any other device.
  tapeflow_tensor* (*copy_out)(void* user_data,
                               const tapeflow_custom_tensor* tensor,
                               tapeflow_status* status);
  // Sets the data of each output, whose type is filled in. `op` has the name
  // and the attributes. The hook sees no variable, only values read from one.
  void (*execute)(void* user_data, const tapeflow_op* op,
                  const tapeflow_custom_tensor* inputs, size_t num_inputs,
                  tapeflow_custom_tensor* outputs, size_t num_outputs,
                  tapeflow_status* status);

  // The rest may be NULL or 0.
  void (*delete_data)(void* user_data, void* data);
  // Called last, once the context, the device and its tensors are all gone.
  void (*delete_device)(void* user_data);
  // Where the elements are, by default on this device. The result stays yours.
  const tapeflow_device* (*backing_device)(void* user_data,
                                           const tapeflow_custom_tensor* tensor,
                                           tapeflow_status* status);

  // Set all three for a device whose tensors have components. copy_in then
  // gives each the same values, and copy_out should fail if they differ.
  int32_t num_components;
  void* (*pack)(void* user_data, const tapeflow_list* components,
                tapeflow_status* status);
  // Appends each component. This is also the gradient of pack.
  void (*unpack)(void* user_data, const tapeflow_custom_tensor* tensor,
                 tapeflow_list* components, tapeflow_status* status);
} tapeflow_custom_device;

// Adds a device named like "LOG:0" to the context, and gives it. It follows the
// context's placement policy and, if the context is asynchronous, gets a queue.
// `hooks` is copied. If this fails, no hook is ever called.
tapeflow_device* tapeflow_context_add_custom_device(
    tapeflow_context* context, const char* name,
    const tapeflow_custom_device* hooks, tapeflow_status* status);

// Passes the op that an execute hook got on to `device`, or with NULL to the
// host, and gives its outputs. `inputs` stand for those that the hook got.
tapeflow_list* tapeflow_op_run_on(const tapeflow_op* op,
                                  const tapeflow_device* device,
                                  const tapeflow_tensor* const* inputs,
                                  size_t num_inputs, tapeflow_status* status);

#ifdef __cplusplus
}  // extern "C"
#endif

// NOLINTEND

#endif  // TAPEFLOW_C_CUSTOM_DEVICE_H_
