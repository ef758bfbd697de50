// What the library knows of a scalar function that serves as an op.

#ifndef TAPEFLOW_BRIDGE_ROW_FUNCTION_H_
#define TAPEFLOW_BRIDGE_ROW_FUNCTION_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/types/span.h"
#include "tapeflow/core/attribute.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// A function f from one vector of doubles to another, and its derivatives.
class RowFunction : public Function {
 public:
  using Rows = absl::Span<const absl::Span<const double>>;

  // A negative `num_outputs` means as many as the inputs.
  RowFunction(const char* name, int64_t num_outputs, int max_order)
      : name_(name), num_outputs_(num_outputs), max_order_(max_order) {}

  const char* name() const { return name_; }
  int64_t NumOutputs(int64_t num_inputs) const {
    return num_outputs_ < 0 ? num_inputs : num_outputs_;
  }
  int max_order() const { return max_order_; }

  // From {x, v₁, ..., vₖ}, the k-th derivative of f at x along the v.
  virtual void Push(Rows in, absl::Span<double> out) const = 0;
  // From {x, u, v₁, ..., vₖ}, the gradient by x of u times that.
  virtual void Pull(Rows in, absl::Span<double> out) const = 0;

 protected:
  void CheckCount(int64_t returned, size_t expected) const {
    if (static_cast<size_t>(returned) != expected)
      ThrowWrongCount(returned, expected);
  }

 private:
  [[noreturn]] void ThrowWrongCount(int64_t returned, size_t expected) const;

  const char* name_;
  int64_t num_outputs_;
  int max_order_;
};

// `f` along the last axis of `x`.
Tensor ApplyToRows(const std::shared_ptr<const RowFunction>& f, const Tensor& x,
                   bool drop_axis);
// `f`, which has one output, on an element of each of `x`.
Tensor ApplyToElements(const std::shared_ptr<const RowFunction>& f,
                       absl::Span<const Tensor> x);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BRIDGE_ROW_FUNCTION_H_
