// Contexts and devices as C sees them.

#ifndef TAPEFLOW_SRC_C_CONTEXT_H_
#define TAPEFLOW_SRC_C_CONTEXT_H_

#include <vector>

#include "tapeflow/c/device.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/device/context.h"

struct tapeflow_context_options {
  tapeflow::ContextOptions value;
};

struct tapeflow_device {
  tapeflow::Device value;
};

struct tapeflow_context {
  explicit tapeflow_context(const tapeflow::ContextOptions& given);

  // `tensor` on the first device. A constant of a trace is left on the host, so
  // that the trace serves every device.
  tapeflow::Tensor Place(const tapeflow::Tensor& tensor) const;

  tapeflow::ContextOptions options;
  // Whether the options ask for nothing but the host, which is then the first
  // device. Tensors carry no device, so ops skip placement.
  bool on_host;
  // Custom devices are appended as they are added.
  std::vector<tapeflow::Device> devices;
};

#endif  // TAPEFLOW_SRC_C_CONTEXT_H_
