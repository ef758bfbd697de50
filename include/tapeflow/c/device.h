// Devices for C. <tapeflow/c_api.h> states the rules for statuses and
// ownership.

#ifndef TAPEFLOW_C_DEVICE_H_
#define TAPEFLOW_C_DEVICE_H_

#include "tapeflow/c_api.h"

// NOLINTBEGIN: this is C, with the names of C.

#ifdef __cplusplus
extern "C" {
#endif

// ---- Options
//
// A context makes its tensors on its first device, and runs there the ops that
// have no placed input. By default its only device is the host, whose tensors
// an op takes to wherever its other inputs are.

// CPU:0 up to CPU:count-1, from 1 to 1024 of them.
tapeflow_code tapeflow_context_options_set_cpu_devices(
    tapeflow_context_options* options, int32_t count, tapeflow_status* status);
// Unless `async` is 0, an op checks its shapes and returns at once. Reading its
// result waits for it, and fails if it or an earlier op of its device did.
tapeflow_code tapeflow_context_options_set_async(
    tapeflow_context_options* options, int32_t async, tapeflow_status* status);
// A call waits while an asynchronous device has this many ops, 64 by default.
tapeflow_code tapeflow_context_options_set_max_ops_in_flight(
    tapeflow_context_options* options, int32_t count, tapeflow_status* status);

// What an op does if its inputs are placed on different devices.
typedef int32_t tapeflow_placement;
enum {
  TAPEFLOW_PLACEMENT_EXPLICIT = 0,  // Fails.
  TAPEFLOW_PLACEMENT_WARN = 1,      // Copies, and says so on standard error.
  TAPEFLOW_PLACEMENT_SILENT = 2     // Copies. This is the default.
};
tapeflow_code tapeflow_context_options_set_placement(
    tapeflow_context_options* options, tapeflow_placement placement,
    tapeflow_status* status);

// "local", the default, or the "host:port" of a worker, whose devices then come
// first. Making the context connects to it, and fails in a build without gRPC.
tapeflow_code tapeflow_context_options_set_target(
    tapeflow_context_options* options, const char* target,
    tapeflow_status* status);
// The worker's token, and the path of a PEM file of certificates to trust,
// which turns TLS on. Either may be NULL for a worker on loopback.
tapeflow_code tapeflow_context_options_set_credentials(
    tapeflow_context_options* options, const char* token,
    const char* trusted_certificates, tapeflow_status* status);
// The deadline of each request to the worker, 60 by default.
tapeflow_code tapeflow_context_options_set_timeout(
    tapeflow_context_options* options, double seconds, tapeflow_status* status);

// ---- Devices

// It lasts as long as any handle to it or tensor on it, without its context.
typedef struct tapeflow_device tapeflow_device;

// How many devices the context has, or 0 for NULL, and a handle to each.
size_t tapeflow_context_num_devices(const tapeflow_context* context);
tapeflow_device* tapeflow_context_device(const tapeflow_context* context,
                                         size_t index, tapeflow_status* status);
// The first device that has every part given in `name`, such as "CPU:1".
tapeflow_device* tapeflow_context_find_device(const tapeflow_context* context,
                                              const char* name,
                                              tapeflow_status* status);
void tapeflow_device_delete(tapeflow_device* device);
// In full, and borrowed until the handle is deleted. Gives NULL for NULL.
const char* tapeflow_device_name(const tapeflow_device* device);

// Waits for the ops called so far on the context's devices, and fails if one of
// them did.
tapeflow_code tapeflow_context_synchronize(const tapeflow_context* context,
                                           tapeflow_status* status);
// Waits likewise, and lets ops run again after a failure. Variables have their
// last good values, and tensors that failed stay errors.
tapeflow_code tapeflow_context_clear_error(const tapeflow_context* context,
                                           tapeflow_status* status);

// ---- Placing tensors and ops

// Where ops on the tensor run, and where its elements are. A tensor that is
// being traced is nowhere.
tapeflow_device* tapeflow_tensor_device(const tapeflow_tensor* tensor,
                                        tapeflow_status* status);
tapeflow_device* tapeflow_tensor_backing_device(const tapeflow_tensor* tensor,
                                                tapeflow_status* status);
// A tape sees through the copy, and takes the gradient back.
tapeflow_tensor* tapeflow_tensor_copy_to(const tapeflow_tensor* tensor,
                                         const tapeflow_device* device,
                                         tapeflow_status* status);

// One tensor of a device that has components, from a tensor for each, and the
// reverse. A tape sees through both.
tapeflow_tensor* tapeflow_pack(const tapeflow_tensor* const* components,
                               size_t num_components,
                               const tapeflow_device* device,
                               tapeflow_status* status);
tapeflow_list* tapeflow_unpack(const tapeflow_tensor* tensor,
                               const tapeflow_device* device,
                               tapeflow_status* status);

// The op will run on `device`, with its inputs copied there under any policy.
// With NULL it follows its inputs again. An op that takes a variable itself,
// such as Assign, runs where that is, and fails here.
tapeflow_code tapeflow_op_set_device(tapeflow_op* op,
                                     const tapeflow_device* device,
                                     tapeflow_status* status);

#ifdef __cplusplus
}  // extern "C"
#endif

// NOLINTEND

#endif  // TAPEFLOW_C_DEVICE_H_
