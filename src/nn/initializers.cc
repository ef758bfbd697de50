#include "tapeflow/nn/initializers.h"

#include <algorithm>
#include <cmath>

#include "src/core/fail.h"
#include "src/ops/math/narrow.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/linalg.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::nn {
namespace {

using internal::ComputedOptions;
using Sizes = absl::Span<const int64_t>;

void CheckShape(const char* who, Sizes shape) {
  if (shape.size() < 2 || std::ranges::min(shape) < 1) {
    internal::Fail(
        who,
        "needs a shape [..., inputs, outputs] with sizes of 1 or more, got ",
        internal::Listed{shape});
  }
}

struct Fans {
  Fans(const char* who, Sizes shape) {
    CheckShape(who, shape);
    const auto size = static_cast<double>(Shape(shape).num_elements());
    in = size / static_cast<double>(shape.back());
    out = size / static_cast<double>(shape[shape.size() - 2]);
  }
  double mean() const { return (in + out) / 2; }

  double in = 0;
  double out = 0;
};

Tensor Normal(double variance, Sizes shape, RandomOptions options) {
  const Tensor draws = RandomNormal(shape, ComputedOptions(options));
  return Cast(draws * std::sqrt(variance), options.dtype);
}

// An interval of width w has variance w² / 12.
Tensor Uniform(double variance, Sizes shape, RandomOptions options) {
  const Tensor draws = RandomUniform(shape, ComputedOptions(options));
  return Cast((draws - 0.5) * std::sqrt(12 * variance), options.dtype);
}

}  // namespace

Tensor GlorotUniform(Sizes shape, RandomOptions options) {
  return Uniform(1 / Fans("GlorotUniform", shape).mean(), shape, options);
}

Tensor GlorotNormal(Sizes shape, RandomOptions options) {
  return Normal(1 / Fans("GlorotNormal", shape).mean(), shape, options);
}

Tensor HeUniform(Sizes shape, RandomOptions options) {
  return Uniform(2 / Fans("HeUniform", shape).in, shape, options);
}

Tensor HeNormal(Sizes shape, RandomOptions options) {
  return Normal(2 / Fans("HeNormal", shape).in, shape, options);
}

Tensor LeCunNormal(Sizes shape, RandomOptions options) {
  return Normal(1 / Fans("LeCunNormal", shape).in, shape, options);
}

// Qr keeps the diagonal of r positive, which makes q uniformly distributed.
Tensor Orthogonal(Sizes shape, RandomOptions options) {
  CheckShape("Orthogonal", shape);
  const Tensor a = Reshape(RandomNormal(shape, ComputedOptions(options)),
                           {-1, shape.back()});
  const bool is_tall = a.shape()[0] >= a.shape()[1];
  const Tensor q = is_tall ? Qr(a).q : Transpose(Qr(Transpose(a)).q);
  return Cast(Reshape(q, shape), options.dtype);
}

}  // namespace tapeflow::nn
