// With many classes, the cross-entropy of labels is an op of its own.

#include <tapeflow/tapeflow.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::cross_entropy_test {
namespace {

using Loss = Tensor (*)(const Tensor&, const Tensor&);

Tensor AsOneOp(const Tensor& x, const Tensor& labels) {
  return SoftmaxCrossEntropy(x, labels);
}
Tensor Composed(const Tensor& x, const Tensor& labels) {
  return -Squeeze(TakeAlongAxis(LogSoftmax(x), ExpandDims(labels, 1), 1), {1});
}

TEST_CASE("Many classes follow the rules of LogSoftmax", "[ops]") {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  const Tensor special = Vec({0, 1e300, -kInf, kInf, std::nan("")});
  const Tensor place = Arange(300);
  SetSeed(1);
  const Tensor plain = Cast(RandomNormal({300}), DType::kFloat64);
  // The label is 7. Each special value is there, elsewhere, or everywhere.
  const Tensor column = ExpandDims(special, 1);
  const Tensor x = Concat({Where(place == 7, column, plain),
                           Where(place == 9, column, plain),
                           Where(place >= 0, column, plain)});
  const Tensor labels = Full({15}, 7, DType::kInt64);
  const auto gradient = [&](Loss loss, const Tensor& logits, const Tensor& g) {
    return Grad([&](const Tensor& z) { return Sum(loss(z, labels) * g); })(
        logits);
  };
  const auto traced = Trace([&](const Tensor& half, const Tensor& g) {
    return gradient(AsOneOp, half + half, g);
  });
  CHECK_THAT(AsOneOp(x, labels), IsCloseTo(Composed(x, labels)));
  for (const Tensor& g : Unstack(Vec({0, -2, kInf, std::nan("")}))) {
    CAPTURE(g);
    const Tensor expected = gradient(Composed, x, g);
    CHECK_THAT(gradient(AsOneOp, x, g), IsCloseTo(expected, 1e-12, 1e-14));
    CHECK_THAT(traced(x / 2, g), IsCloseTo(expected, 1e-12, 1e-14));
  }
  CHECK_REFUSED(AsOneOp(x, labels - 8), "labels from 0 to 299");
}

TEST_CASE("A masked logit hides a singular point", "[ops]") {
  const Tensor is_masked = Arange(300) == 1;
  const Tensor bias = Where(is_masked, -std::numeric_limits<double>::infinity(),
                            Zeros({1, 300}, DType::kFloat64));
  const Tensor x = Where(is_masked, 0, OnesLike(bias));
  const auto gradient = [&](Loss loss) {
    return Grad([&](const Tensor& z) {
      return Sum(loss(Sqrt(z) + bias, Constant<int64_t>({0})));
    })(x);
  };
  CHECK_THAT(gradient(AsOneOp), IsCloseTo(gradient(Composed)));
}

TEST_CASE("Many classes follow a registry's rules for the parts", "[ops]") {
  const Tensor labels = Constant<int64_t>({7});
  const auto f = [&](const Tensor& z) { return Sum(AsOneOp(z, labels)); };
  GradientRegistry straight;
  straight.Register("LogSoftmax",
                    [](const ForwardOperation&, absl::Span<const Tensor> dy) {
                      return std::vector{dy[0]};
                    });
  GradientRegistry forward;
  forward.RegisterTangent(
      "LogSoftmax", [](const ForwardOperation&, absl::Span<const Tensor> dx) {
        return std::vector{dx[0]};
      });
  GradientRegistry stopped;
  stopped.MarkNotDifferentiable("Gather");
  for (const int64_t classes : {255, 256}) {
    const Tensor x = Zeros({1, classes});
    CHECK_THAT(Grad(f, {.registry = &straight})(x),
               IsCloseTo(Where(Arange(classes) == 7, -1, x)));
    CHECK_THAT(Grad(f, {.registry = &stopped})(x), IsCloseTo(x));
    CHECK_THAT(Jvp(f, x, x + 1, {.registry = &forward}).second,
               HasValues({-1}));
  }
}

TEST_CASE("A traced gradient takes the place of its logits", "[ops]") {
  const Tensor weights = RandomNormal({8, 1000});
  const Tensor labels = RandomInteger(0, 1000, {600});
  const auto gradient = Grad([&](const Tensor& x) {
    return Mean(AsOneOp(MatMul(x, weights), labels));
  });
  const Tensor x = RandomNormal({600, 8});
  CHECK_THAT(Trace(gradient)(x), IsCloseTo(gradient(x), 1e-4, 1e-7));
}

}  // namespace
}  // namespace tapeflow::testing::cross_entropy_test
