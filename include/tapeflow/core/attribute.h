#ifndef TAPEFLOW_CORE_ATTRIBUTE_H_
#define TAPEFLOW_CORE_ATTRIBUTE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <variant>

#include "tapeflow/core/dtype.h"
#include "tapeflow/core/shape.h"

namespace tapeflow {
namespace internal {

// The body of an op that holds a function. It compares by address.
class Function : public std::enable_shared_from_this<Function> {
 public:
  virtual ~Function() = default;

  // Whether it calls an op that moves values between devices or processes.
  virtual bool crosses_devices() const { return false; }
  // Whether the gradient through it is a sum over a parallel device.
  virtual bool sums_components() const { return false; }
};

}  // namespace internal

// A setting of an op that is not a tensor, such as an axis.
using Attribute = std::variant<int64_t, bool, double, DType, Dims, std::string,
                               std::shared_ptr<const internal::Function>>;

}  // namespace tapeflow

#endif  // TAPEFLOW_CORE_ATTRIBUTE_H_
