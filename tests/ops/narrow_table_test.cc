// Every row of the op table in float16 and bfloat16, against the same row in
// float32 with its results rounded.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::narrow_table_test {
namespace {

using ListFunction = Callable<Tensors(const Tensors&)>;

// These rows call several functions, of which each rounds.
bool RoundsSeveralTimes(const Sample& sample) {
  static const std::set<std::string> kNames = {"Checkpoint",
                                               "CustomGradient",
                                               "Scan",
                                               "Scan in reverse",
                                               "SparseMatMul",
                                               "SparseTranspose",
                                               "The gradients of pooling",
                                               "lower-case names",
                                               "numbers as operands"};
  return sample.has_effects() || kNames.contains(sample.row.name);
}

bool Varies(const Sample& sample, size_t i) { return !sample.input(i).dtype; }

Tensors InputsIn(DType dtype, const Sample& sample, Tensors x) {
  for (size_t i = 0; i < x.size(); ++i) {
    if (Varies(sample, i)) x[i] = Cast(x[i], dtype);
    if (sample.input(i).variable) x[i] = Variable(x[i]);
  }
  return x;
}

// The row's outputs, from those inputs that vary in dtype.
ListFunction FunctionOf(const Sample& sample, const Tensors& inputs) {
  return [&sample, inputs](const Tensors& varying) {
    Tensors x = inputs;
    for (size_t i = 0, next = 0; i < x.size(); ++i) {
      if (Varies(sample, i)) x[i] = varying[next++];
    }
    Tensors y = sample.row.op(x).all;
    std::erase_if(y, [](const Tensor& each) {
      return !internal::IsFloating(each.dtype());
    });
    return y;
  };
}

// Irregular multiples of 1/16, which every floating dtype holds.
Tensors Weights(const Tensors& like) {
  Tensors weights;
  double angle = 0;
  for (const Tensor& each : like) {
    std::vector<double> values(each.size());
    for (double& value : values)
      value = std::round(16 * std::cos(++angle)) / 16;
    weights.push_back(Cast(Constant(values, each.shape()), each.dtype()));
  }
  return weights;
}

// The outputs and a gradient, and then a tangent of each.
Tensors Derivatives(const Sample& sample, const Tensors& x) {
  Tensors varying;
  for (size_t i = 0; i < x.size(); ++i) {
    if (Varies(sample, i)) varying.push_back(x[i]);
  }
  const ListFunction f = FunctionOf(sample, x);
  if (varying.empty() || f(varying).empty()) return {};
  const auto with_gradient = [&](const Tensors& at) {
    auto [y, pullback] = Vjp(f, at);
    for (const Tensor& gradient : pullback(Weights(y))) y.push_back(gradient);
    return y;
  };
  auto [all, tangents] = Jvp(with_gradient, varying, Weights(varying));
  all.insert(all.end(), tangents.begin(), tangents.end());
  return all;
}

// Each is within so many roundings of the largest element that is expected.
void CheckRounded(const Tensors& actual, const Tensors& expected, DType narrow,
                  double roundings) {
  REQUIRE(actual.size() == expected.size());
  for (size_t output = 0; output < actual.size(); ++output) {
    CAPTURE(output);
    Tensor rounded = expected[output];
    if (actual[output].dtype() == narrow) rounded = Cast(rounded, narrow);
    double largest = 1;
    for (const double value : Values(rounded)) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    const double error = internal::IsFloating(rounded.dtype())
                             ? roundings * internal::EpsilonOf(narrow) * largest
                             : 0;
    CHECK_THAT(actual[output], IsCloseTo(rounded, 0, error));
  }
}

// The dtypes take turns, unless `both`.
void ForEachNarrowSample(
    bool both,
    const Callable<void(const Sample&, DType, const Tensors&)>& test) {
  int turn = 0;
  SweepSamples([&](const Sample& sample) {
    if (sample.dtype != DType::kFloat32) return;
    ++turn;
    for (const DType narrow : {DType::kFloat16, DType::kBFloat16}) {
      if (!both && turn % 2 != static_cast<int>(narrow) % 2) continue;
      CAPTURE(narrow);
      test(sample, narrow, InputsIn(narrow, sample, sample.MakeInputs()));
    }
  });
}

TEST_CASE("Ops on narrow tensors round the float32 result once", "[narrow]") {
  ForEachNarrowSample(
      /*both=*/true, [](const Sample& sample, DType narrow, Tensors x) {
        Tensors wide = InputsIn(DType::kFloat32, sample, x);
        const Tensors expected = sample.row.op(wide).all;
        CheckRounded(sample.row.op(x).all, expected, narrow,
                     RoundsSeveralTimes(sample) ? 4 : 0);
      });
}

TEST_CASE("Narrow derivatives are those of float32, also traced and batched",
          "[narrow]") {
  ForEachNarrowSample(
      /*both=*/false, [](const Sample& sample, DType narrow, const Tensors& x) {
        if (sample.has_effects()) return;
        const ListFunction f = [&](const Tensors& at) {
          return Derivatives(sample, at);
        };
        const Tensors eager = f(x);
        if (eager.empty()) return;
        CheckRounded(eager, f(InputsIn(DType::kFloat32, sample, x)), narrow, 4);
        CheckRounded(Trace(f)(x), eager, narrow, 2);
        const auto twice = [](const Tensor& each) {
          return Stack({each, each});
        };
        CheckRounded(Vmap(f)(MapTree(twice, x)), MapTree(twice, eager), narrow,
                     2);
      });
}

}  // namespace
}  // namespace tapeflow::testing::narrow_table_test
