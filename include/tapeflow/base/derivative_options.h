#ifndef TAPEFLOW_BASE_DERIVATIVE_OPTIONS_H_
#define TAPEFLOW_BASE_DERIVATIVE_OPTIONS_H_

namespace tapeflow {

class GradientRegistry;

struct GradOptions {
  // Makes it an error, and not zeros, if the output ignores an input.
  bool strict = false;
  // Null for the default registry.
  const GradientRegistry* registry = nullptr;
};

enum class JacobianMode {
  kAuto,  // Forward if the input has fewer elements than the output.
  kForward,
  kReverse,
};

struct JacobianOptions {
  JacobianMode mode = JacobianMode::kAuto;
  // Null for the default registry.
  const GradientRegistry* registry = nullptr;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_BASE_DERIVATIVE_OPTIONS_H_
