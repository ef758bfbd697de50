#include "tapeflow/ops/rotary.h"

#include <cmath>
#include <vector>

#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr const char* kRotaryName = "RotaryEmbedding";

void CheckRotaryPositions(const Tensor& x, const Tensor& positions) {
  if (x.rank() < 2) {
    Fail(kRotaryName,
         "needs an input of shape [..., length, heads, depth], got ",
         x.shape());
  }
  if (!IsInteger(positions.dtype()) && !IsFloating(positions.dtype()))
    Fail(kRotaryName, "positions must be real numbers, got ", positions.type());
  const Shape tokens(absl::MakeConstSpan(x.shape()).first(x.rank() - 2));
  const Shape& given = positions.shape();
  // One position for many tokens is more likely an offset than what was meant.
  if (!MayEqual(tokens.empty() ? 1 : tokens[-1],
                given.empty() ? 1 : given[-1]) ||
      !MayEqual(BroadcastShapes(kRotaryName, tokens, given), tokens)) {
    Fail(kRotaryName, "an input of shape ", x.shape(),
         ", which is [..., length, heads, depth], needs positions of shape "
         "[..., length], got ",
         given);
  }
}

// The frequency of each pair, in float64.
Tensor RotaryFrequencies(const Tensor& x, const Tensor& given,
                         const RotaryOptions& options) {
  if (given.defined()) {
    CheckFloating(kRotaryName, given);
    if (given.rank() != 1)
      Fail(kRotaryName, "the frequencies must be a vector, got ", given.type());
  }
  const int64_t depth = x.shape()[-1];
  const int64_t width =
      options.width.value_or(given.defined() ? 2 * given.size() : depth);
  if (width < 0 || width % 2 != 0 || width > depth) {
    Fail(kRotaryName, "can turn an even number of the ", depth,
         " features of shape ", x.shape(), ", got ", width);
  }
  if (given.defined()) {
    if (width != 2 * given.size()) {
      Fail(kRotaryName, "a width of ", width, " needs ", width / 2,
           " frequencies, got ", given.size());
    }
    return Cast(given, DType::kFloat64);
  }
  if (!std::isfinite(options.base) || options.base <= 0)
    Fail(kRotaryName, "the base must be finite and above 0, got ",
         options.base);
  return Pow(options.base,
             Cast(Arange(0, -width, -2), DType::kFloat64) / width);
}

}  // namespace

void AddRotaryOps(OpRegistry& ops) {
  ops.AddFunction(kRotaryName, RotaryEmbedding);
}

Tensor RotatePairs(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                   bool interleaved) {
  const Tensor wide = Cast(x, cosines.dtype());
  const int64_t pairs = cosines.shape()[-1];
  const int64_t rest = x.shape()[-1] - 2 * pairs;
  Dims sizes = interleaved ? Dims{2 * pairs} : Dims{pairs, pairs};
  if (rest > 0) sizes.push_back(rest);
  std::vector<Tensor> parts =
      sizes.size() == 1 ? std::vector{wide} : Split(wide, sizes, -1);
  const auto turn = [&](std::vector<Tensor>& pair) {
    const Tensor first = pair[0];
    pair[0] = first * cosines - pair[1] * sines;
    pair[1] = pair[1] * cosines + first * sines;
  };
  if (interleaved) {
    Dims dims = DimsOf(x.shape());
    dims.back() = pairs;
    dims.push_back(2);
    std::vector<Tensor> pair = Unstack(Reshape(parts[0], dims), -1);
    turn(pair);
    parts[0] = Reshape(Stack(pair, -1), parts[0].shape());
  } else {
    turn(parts);
  }
  return Cast(parts.size() == 1 ? parts[0] : Concat(parts, -1), x.dtype());
}

}  // namespace internal

Tensor RotaryEmbedding(const Tensor& x, const Tensor& positions,
                       const RotaryOptions& options) {
  using internal::Inputs;
  internal::CheckFloating(internal::kRotaryName, x);
  return internal::Composite(
      Inputs({&x, &positions, &options.frequencies}), [&](Inputs own) {
        internal::CheckRotaryPositions(*own[0], *own[1]);
        Dims dims = internal::DimsOf(own[1]->shape());
        dims.insert(dims.end(), {1, 1});
        const Tensor angles =
            Reshape(Cast(*own[1], DType::kFloat64), dims) *
            internal::RotaryFrequencies(*own[0], *own[2], options);
        const DType dtype = internal::ComputedDTypeOf(x.dtype());
        return internal::RotatePairs(*own[0], Cast(Cos(angles), dtype),
                                     Cast(Sin(angles), dtype),
                                     options.interleaved);
      });
}

}  // namespace tapeflow
