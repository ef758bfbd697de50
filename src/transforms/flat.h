// The transforms on lists of tensors, for the rules of ops that hold a body. In
// a list of derivatives, an undefined tensor is a zero or is not wanted.

#ifndef TAPEFLOW_SRC_TRANSFORMS_FLAT_H_
#define TAPEFLOW_SRC_TRANSFORMS_FLAT_H_

#include <initializer_list>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "src/core/op.h"
#include "tapeflow/base/verbs.h"
#include "tapeflow/transforms/control_flow.h"

namespace tapeflow::internal {

struct BodyReach;

using Tensors = std::vector<Tensor>;
using Leaves = absl::Span<const Tensor>;

Tensors Join(std::initializer_list<Leaves> parts);
inline Tensors Copy(Leaves leaves) { return {leaves.begin(), leaves.end()}; }
Tensors Copy(Inputs inputs);
Tensors Snapshots(Leaves leaves);
std::vector<TensorType> TypesOf(Leaves leaves);
void SetOutputs(const OpCall& call, Tensors outputs);

// For an op whose outputs are those of the body in its BodyAttributes.
TensorType InferFromBody(const OpCall& call, int output);
void ReplayBody(const OpCall& call);

// `derivatives` with zeros filled in for each floating tensor of `values`.
Tensors FillFloating(Leaves derivatives, Leaves values);

// The gradient by each x whose entry in `wanted` is defined. `reach` is for the
// defined tensors of `dy` and of `wanted`.
Tensors PullBack(FlatBody f, Leaves x, Leaves wanted, Leaves dy,
                 const GradOptions& options, BodyReach* reach = nullptr);
// f(x), and then a tangent for each floating output. `may_be_singular` says
// that `dx` may have come through a singular point.
std::pair<Tensors, Tensors> PushForward(FlatBody f, Leaves x, Leaves dx,
                                        const GradOptions& options,
                                        bool may_be_singular = false);

// Where along the batch axis: for each example, its slices of `if_true` or of
// `if_false`, as its predicate says.
Tensors SelectExamples(const Tensor& predicates, Leaves if_true,
                       Leaves if_false);

// `predicate` at rank 0. Throws unless it is one bool.
Tensor CheckedPredicate(const char* op, const Tensor& predicate);
// The value of a predicate, if it can be read now and all components of a
// parallel device agree on it.
std::optional<bool> Decision(const Tensor& predicate);
// Throws unless the first of `next` have the types of `carry`.
void CheckCarry(const char* op, Leaves carry, Leaves next);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_FLAT_H_
