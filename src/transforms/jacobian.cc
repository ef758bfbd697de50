// A Jacobian is the Vmap of a Jvp or of a pullback over the rows of an
// identity.

#include <algorithm>

#include "src/core/ragged.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/control/effect_journal.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/tensor_differentiator.h"
#include "tapeflow/transforms/vmap.h"

namespace tapeflow::internal {
namespace {

// Where the elements of each tensor start among those of all, and then their
// number.
std::vector<int64_t> OffsetsOf(Leaves leaves) {
  RefuseRagged("Jacobian", leaves);
  std::vector<int64_t> offsets = {0};
  for (const Tensor& leaf : leaves)
    offsets.push_back(offsets.back() + leaf.size());
  return offsets;
}

// Each of the unit vectors of the space of `leaves`, along a new first axis.
Tensors Basis(Leaves leaves) {
  const std::vector<int64_t> offsets = OffsetsOf(leaves);
  const Tensor rows = Reshape(Arange(offsets.back()), {offsets.back(), 1});
  Tensors basis;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Tensor columns =
        Cast(rows == Arange(offsets[i], offsets[i + 1]), leaves[i].dtype());
    basis.push_back(
        Reshape(columns, Prepend(offsets.back(), leaves[i].shape())));
  }
  return basis;
}

bool HasComplex(Leaves leaves) {
  return std::ranges::any_of(leaves, IsComplex, &Tensor::dtype);
}

}  // namespace

std::vector<Tensors> FlatJacobian(FlatBody f, Leaves arguments,
                                  const JacobianOptions& options) {
  const Tensors x = Snapshots(arguments);
  const GradOptions derivative = {.registry = options.registry};
  Tensors effects;
  const auto first = [&](const Tensors& at) {
    EffectRecorder recorder;
    Tensors result = f(at);
    effects = recorder.outputs();
    return result;
  };
  auto [y, pullback] = tapeflow::Vjp(first, x, derivative);
  for (const Tensor& output : y) CheckFloatingOrComplex("Jacobian", output);

  const std::vector<int64_t> columns = OffsetsOf(x);
  const std::vector<int64_t> rows = OffsetsOf(y);
  // The unit vectors are real, so they must be those of a side that is real.
  if (HasComplex(x) && HasComplex(y)) {
    Fail("Jacobian",
         "a function from complex numbers to complex numbers has two "
         "derivatives, by z and by its conjugate. Pass or return real and "
         "imaginary parts, or use Jvp or Vjp");
  }
  const bool prefers_forward = options.mode == JacobianMode::kAuto
                                   ? columns.back() < rows.back()
                                   : options.mode == JacobianMode::kForward;
  const bool forward = HasComplex(y) || (prefers_forward && !HasComplex(x));
  std::vector<Tensors> blocks(y.size());
  if (x.empty() || y.empty()) return blocks;
  // Every direction must see the same draws, and assign nothing again.
  const auto again = [&](const Tensors& at) {
    EffectReplayer replayer("Jacobian", effects);
    return f(at);
  };
  const Tensors stacked =
      forward
          ? Vmap(
                [&](const Tensors& direction) {
                  return tapeflow::Jvp(again, x, direction, derivative).second;
                },
                {.out_axis = -1})(Basis(x))
          : Vmap(pullback)(Basis(y));
  for (size_t i = 0; i < y.size(); ++i) {
    for (size_t j = 0; j < x.size(); ++j) {
      const Tensor block =
          forward ? Slice(stacked[i], -1, columns[j], columns[j + 1])
                  : Slice(stacked[j], 0, rows[i], rows[i + 1]);
      Dims dims = DimsOf(y[i].shape());
      dims.insert(dims.end(), x[j].shape().begin(), x[j].shape().end());
      const DType dtype =
          IsComplex(y[i].dtype()) ? ComplexDTypeOf(x[j].dtype()) : x[j].dtype();
      blocks[i].push_back(Cast(Reshape(block, dims), dtype));
    }
  }
  return blocks;
}

}  // namespace tapeflow::internal
