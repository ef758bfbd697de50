#ifndef TAPEFLOW_TRANSFORMS_INFER_TYPES_H_
#define TAPEFLOW_TRANSFORMS_INFER_TYPES_H_

#include <iosfwd>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {

// A type of which a part may be unknown: {DType::kFloat32, {kUnknownDim, 3}}.
struct TensorSpec {
  // Any shape at all.
  static TensorSpec OfUnknownRank(DType dtype) { return {dtype, {}, false}; }

  DType dtype = DType::kFloat32;
  Shape shape = {};  // Empty if the rank is unknown.
  bool rank_known = true;
  // For an input that the function assigns.
  bool is_variable = false;

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;
};

// Prints "float32[?, 3]", or "float32[...]" if the rank is unknown.
std::ostream& operator<<(std::ostream& out, const TensorSpec& spec);

namespace internal {

std::vector<TensorSpec> InferFlatTypes(
    absl::FunctionRef<std::vector<Tensor>(const std::vector<Tensor>&)> f,
    absl::Span<const TensorSpec> inputs);

}  // namespace internal

// The types of the tensors that `f` gives, found by tracing it: nothing is
// assigned or drawn. `f` takes a vector or span of tensors and returns a tree.
//
// If something is unknown, `f` is traced several times: with kUnknownDim, and
// at trial ranks and sizes, from 0 to 2³⁰. What differs among the trials that
// `f` accepts is unknown in the result. If it accepts none, that is an error.
template <class F>
std::vector<TensorSpec> InferTypes(F&& f, absl::Span<const TensorSpec> inputs) {
  return internal::InferFlatTypes(
      [&](const std::vector<Tensor>& x) { return internal::Flatten(f(x)); },
      inputs);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_INFER_TYPES_H_
