// An ONNX file need not say which of its tensors were parameters. This tells
// from how they are used, and from any notes that the exporter left.

#ifndef TAPEFLOW_SRC_IO_ONNX_ROLES_H_
#define TAPEFLOW_SRC_IO_ONNX_ROLES_H_

#include <cstdint>
#include <vector>

#include "src/io/onnx/plan.h"

namespace tapeflow::internal::onnx {

enum class Role : uint8_t {
  kSetting,  // It is not floating, or decides a shape or an option.
  kNumber,   // It has rank 0, as the numbers in a model's formulas have.
  kBuffer,   // A statistic, a mask, or anything that no gradient can reach.
  kWeight,
};

// The role of each of the plan's initializers.
std::vector<Role> FindRoles(const Plan& plan);

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_ROLES_H_
