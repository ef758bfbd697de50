// What the op table cannot show of normalisation, embedding and dropout.

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/backends/c99/c_program.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::normalization_test {
namespace {

using Tensors = std::vector<Tensor>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST_CASE("A large mean costs normalisation no accuracy", "[normalization]") {
  const Tensor x = Constant<float>({0, 1, 3}) + 8e6;
  const double spread = std::sqrt(14.0 / 9 + 1e-5);
  const auto is_right =
      HasValues({-4 / spread / 3, -1 / spread / 3, 5 / spread / 3}, 1e-6);
  CHECK_THAT(LayerNorm(x, {}, {}), is_right);
  CHECK_THAT(BatchNorm(Reshape(x, {3, 1}), {}, {}).output, is_right);

  const Tensor constant = Full({77}, 1234567.9F);
  CHECK_THAT(LayerNorm(constant, {}, {}), IsCloseTo(Zeros({77})));
}

TEST_CASE("A row that is not used has no gradient, even if it is not finite",
          "[normalization]") {
  const auto f = [](const Tensors& x) {
    return Sum(Sin(Slice(LayerNorm(x[0], x[1], x[2]), 0, 0, 1)) +
               Slice(RmsNorm(x[0], x[1]), 0, 0, 1));
  };
  const auto at = [](double bad) {
    return Tensors{Constant<double>({1, 2, 4, 0, bad, 1}, {2, 3}),
                   Vec({1, 2, 3}), Vec({3, 2, 1})};
  };
  const Tensors expected = Grad(f)(at(5));
  for (const double bad : {kNan, kInfinity}) {
    // Under Jvp the gradient is composed of other ops.
    for (const Tensors& actual :
         {Grad(f)(at(bad)), Jvp(Grad(f), at(bad), at(1)).first}) {
      for (size_t i = 0; i < expected.size(); ++i)
        CHECK_THAT(actual[i], IsCloseTo(expected[i]));
    }
  }
}

TEST_CASE("LayerNorm's gradient over many rows is that of its formula",
          "[normalization][threads]") {
  const Generator generator(1);
  const RandomOptions draw = {DType::kFloat64, &generator};
  const Tensors at = {RandomNormal({1100, 67}, draw), RandomNormal({67}, draw),
                      RandomNormal({67}, draw)};
  const Tensors expected = Grad([](const Tensors& x) {
    const Tensor centered = x[0] - Mean(x[0], {1}, {.keep_dims = true});
    const Tensor variance = Variance(x[0], {1}, {.keep_dims = true});
    return Sum(Sin(centered / Sqrt(variance + 1e-5) * x[1] + x[2]));
  })(at);
  const ScopedThreads threads(2);
  const Tensors actual = Grad([](const Tensors& x) {
    return Sum(Sin(LayerNorm(x[0], x[1], x[2])));
  })(at);
  for (size_t i = 0; i < at.size(); ++i)
    CHECK_THAT(actual[i], IsCloseTo(expected[i], 1e-11, 1e-11));
}

TEST_CASE("Dropout drops as often as asked, and scales the rest", "[random]") {
  constexpr int64_t kCount = 30000;
  const Generator generator(3);
  const auto [y, pullback] =
      Vjp([&](const Tensor& x) { return Dropout(x, 0.2, {&generator}); },
          Full({kCount}, 2.0));
  CHECK(All(y == 0 || y == 2.5).item<bool>());
  const auto dropped = static_cast<double>(Sum(y == 0).item<int64_t>());
  CHECK(std::abs(dropped - 0.2 * kCount) < 5 * std::sqrt(0.16 * kCount));
  CHECK_THAT(pullback(Full({kCount}, 2.0)), IsCloseTo(y));
  CHECK_THAT(Dropout(Vec({1, kNan, kInfinity}), 1, {&generator}),
             HasValues({0, 0, 0}));
}

TEST_CASE("Dropout draws afresh for each call and each example", "[random]") {
  const Tensor x = Ones({200});
  const auto dropout = [](const Tensor& input, const Generator& generator) {
    return Dropout(input, 0.5, {&generator});
  };
  const auto traced = Trace(dropout);
  const Generator generator(4);
  const Generator twin(4);
  const Tensor first = traced(x, generator);
  const Tensor second = traced(x, generator);
  CHECK(Any(first != second).item<bool>());
  CHECK_THAT(first, IsCloseTo(dropout(x, twin)));
  CHECK_THAT(second, IsCloseTo(dropout(x, twin)));

  const Tensors examples = Unstack(Vmap(
      [&](const Tensor& row) { return dropout(row, twin); })(Stack({x, x})));
  CHECK(Any(examples[0] != examples[1]).item<bool>());
}

TEST_CASE("Normalisation, embedding and dropout refuse bad input", "[errors]") {
  const Tensor x = Ones({2, 3});
  const Tensor three = Ones({3});
  CHECK_THROWS_MATCHES(LayerNorm(x, Ones({2}), three), Error,
                       ErrorSays({"LayerNorm", "scale", "[3]", "[2]"}));
  CHECK_THROWS_MATCHES(LayerNorm(x, three, Vec({1, 2, 3})), Error,
                       ErrorSays({"LayerNorm", "offset", "float64"}));
  CHECK_THROWS_MATCHES(RmsNorm(Scalar(1.0), {}), Error,
                       ErrorSays({"RmsNorm", "last axis"}));
  CHECK_THROWS_MATCHES(RmsNorm(Arange(3), {}), Error,
                       ErrorSays({"RmsNorm", "int64"}));
  CHECK_THROWS_MATCHES(RmsNorm(x, three, {.epsilon = -1}), Error,
                       ErrorSays({"RmsNorm", "epsilon", "-1"}));
  CHECK_THROWS_MATCHES(BatchNorm(three, three, three), Error,
                       ErrorSays({"BatchNorm", "axis of examples"}));
  CHECK_THROWS_MATCHES(BatchNorm(Ones({0, 3}), three, three), Error,
                       ErrorSays({"BatchNorm", "one example"}));
  CHECK_THROWS_MATCHES(BatchNorm(x, three, three, three, Tensor()), Error,
                       ErrorSays({"BatchNorm", "variance"}));
  CHECK_THROWS_MATCHES(Embedding(three, Arange(2)), Error,
                       ErrorSays({"Embedding", "matrix"}));
  CHECK_THROWS_MATCHES(Embedding(x, three), Error,
                       ErrorSays({"Embedding", "float32"}));
  CHECK_THROWS_MATCHES(Trace(Embedding)(x, Arange(3)), Error,
                       ErrorSays({"Embedding", "index 2", "size 2"}));
  for (const double rate : {-0.1, 1.5, kNan}) {
    CHECK_THROWS_MATCHES(Dropout(x, rate), Error,
                         ErrorSays({"Dropout", "from 0 to 1"}));
  }
}

TEST_CASE("Normalisation does not depend on the scale of its input",
          "[normalization]") {
  using Function = Callable<Tensor(const Tensor&)>;
  const Function functions[] = {
      [](const Tensor& x) { return LayerNorm(x, {}, {}, {.epsilon = 0}); },
      [](const Tensor& x) { return RmsNorm(x, {}, {.epsilon = 0}); },
      [](const Tensor& x) {
        return Transpose(
            BatchNorm(Transpose(x), {}, {}, {.epsilon = 0}).output);
      }};
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  const Generator generator(1);
  const Tensor x = RandomNormal({3, 21}, {dtype, &generator}) + 3;
  const Tensor v = RandomNormal({3, 21}, {dtype, &generator});
  for (const Function& f : functions) {
    // The value, and the derivatives in both modes, as they are at scale 1.
    const auto at_scale = [&](const Tensor& scale) {
      auto [y, pullback] = Vjp(f, x * scale);
      return Stack(
          {y, pullback(v) * scale, Jvp(f, x * scale, v * scale).second});
    };
    for (const int exponent : {-100, -70, 50, 65, 124}) {
      CAPTURE(&f - functions, exponent);
      const double scale =
          std::ldexp(1, exponent * (dtype == DType::kFloat32 ? 1 : 8));
      CHECK_THAT(at_scale(Cast(Reshape(Vec({scale, 1, scale}), {3, 1}), dtype)),
                 IsCloseTo(at_scale(Ones({}, dtype)), 1e-4, 1e-4));
    }
  }
  CHECK_THAT(LayerNorm(Full({5}, 3e38F), {}, {}), IsCloseTo(Zeros({5})));
}

TEST_CASE("A variance is finite wherever its dtype can hold it",
          "[normalization]") {
  CHECK_THAT(Variance(Constant<float>({2e19F, -2e19F, 0, 0})),
             HasValues({2e38}, 1e-6));
  CHECK_THAT(Variance(Full({3}, 3e38F)), HasValues({0}));
  CHECK_THAT(StdDev(Constant<float>({3e38F, 2e38F})), HasValues({5e37}, 1e-6));
}

TEST_CASE("A norm that overflows has no slope of 0", "[normalization]") {
  const auto norm = [](const Tensor& x) { return Norm(x); };
  const Tensor x = Full({2}, 3e38F);
  CHECK_THAT(Grad(norm)(x), HasValues({kNan, kNan}));
  CHECK_THAT(Jvp(norm, x, Ones({2})).second, HasValues({kNan}));
}

TEST_CASE("Exported normalisation is right for large input",
          "[normalization]") {
  const auto f = [](const Tensors& x) {
    auto [y, pullback] =
        Vjp([](const Tensor& at) { return LayerNorm(at, {}, {}); }, x[0]);
    return Tensors{y, pullback(x[0] * x[1]), RmsNorm(x[0], {})};
  };
  CProgram program;
  program.Add(
      "large", f,
      {Constant<float>({3e25F, -1e25F, 0}), Constant<float>({1, -1, 2})});
  program.Check("-O0");
}

}  // namespace
}  // namespace tapeflow::testing::normalization_test
