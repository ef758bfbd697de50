#include "tapeflow/nn/initializers.h"

#include <algorithm>
#include <cmath>

#include "src/core/fail.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/linalg.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::nn {
namespace {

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
  return RandomNormal(shape, options) * std::sqrt(variance);
}

// An interval of width w has variance w² / 12.
Tensor Uniform(double variance, Sizes shape, RandomOptions options) {
  return (RandomUniform(shape, options) - 0.5) * std::sqrt(12 * variance);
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
  const Tensor a = Reshape(RandomNormal(shape, options), {-1, shape.back()});
  const bool is_tall = a.shape()[0] >= a.shape()[1];
  return Reshape(is_tall ? Qr(a).q : Transpose(Qr(Transpose(a)).q), shape);
}

}  // namespace tapeflow::nn
