// How ops and functions take float16 and bfloat16, which no kernel computes in:
// they widen their tensors to float32, and round their results once.

#ifndef TAPEFLOW_SRC_OPS_MATH_NARROW_H_
#define TAPEFLOW_SRC_OPS_MATH_NARROW_H_

#include "src/core/op.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow::internal {

// What Apply does with narrow inputs. See OpDef::takes_narrow.
void ExpandNarrow(const OpCall& call);

// `x` in float32 if it is narrow, and otherwise as it is.
Tensor Widen(const Tensor& x);

// Options for making a tensor, with float32 in place of a narrow dtype.
template <class Options>
Options ComputedOptions(Options options) {
  if (IsValid(options.dtype)) options.dtype = ComputedDTypeOf(options.dtype);
  return options;
}

// Has a function of several ops compute in float32 throughout. It begins with
//
//   if (const Widening wide("Mean", x); wide)
//     return wide.Round(Mean(wide(x), axes));
class Widening {
 public:
  // It refers to `first`, whose dtype the function's result has.
  Widening(const char* function, const Tensor& first)
      : function_(function), first_(first) {}

  explicit operator bool() const {
    return first_.defined() && IsNarrow(first_.dtype());
  }

  // Throws if `x` has another floating or complex dtype than the first tensor.
  // An undefined tensor, an index and a mask come back as they are.
  Tensor operator()(const Tensor& x) const;
  // The same, where a number becomes a float32 scalar.
  Tensor OfOperand(const Operand& x) const;
  // For a comparison. A number is first rounded as the tensor's elements were,
  // so that one made from 0.1 equals 0.1, unless that would give 0 or ∞.
  Tensor OfComparand(const Operand& x) const;

  // A float32 result in the first tensor's dtype. Any other stays as it is.
  Tensor Round(const Tensor& result) const;

 private:
  const char* function_;
  const Tensor& first_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_MATH_NARROW_H_
