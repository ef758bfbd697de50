// What the gradient functions of all families share. Each file has a function
// such as AddSoftmaxRules, which src/built_ins.cc lists.

#ifndef TAPEFLOW_GRADIENTS_FAMILIES_H_
#define TAPEFLOW_GRADIENTS_FAMILIES_H_

#include <array>

#include "src/core/schema.h"  // IWYU pragma: export
#include "src/tape/rule.h"
#include "tapeflow/base/verbs.h"

namespace tapeflow::internal {

using Adjoints = absl::Span<Tensor>;

// For an op with one output and a gradient for its first input alone.
using FirstGradient = Tensor (*)(const ForwardOperation& op, const Tensor& g);
// For an op with one output: the gradient of input i.
using EachGradient = Tensor (*)(const ForwardOperation& op, const Tensor& g,
                                int i);

// Without `forward`, tangents are derived from the gradient. See Rule.
Rule MakeRule(Reads reads, FirstGradient gradient,
              Masking masking = Masking::kByConstants,
              decltype(Rule::forward) forward = nullptr);
Rule MakeRule(std::array<Reads, 3> reads, EachGradient gradient,
              Masking masking = Masking::kByConstants);

// Zeros that show an older derivative a singular point, where `singular` holds
// and `tangent` is 0. The product of that tangent and an infinite slope is such
// a point, but ChainMul is too common to be searched for them.
Tensor Cusp(const Tensor& singular, const Tensor& tangent);
// Whether an older derivative is being taken of `x`, or could be of its graph.
bool MayBeDifferentiated(const Tensor& x);

// For a rule in which the gradient of any input reads them all.
inline constexpr std::array<Reads, 3> kEachReadsInputs = {
    kReadsInputs, kReadsInputs, kReadsInputs};
InputList InputsOf(const ForwardOperation& op);

// For a rule that takes derivatives itself, with the registry that called it.
GradOptions GradOptionsOf(const ForwardOperation& op);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_GRADIENTS_FAMILIES_H_
